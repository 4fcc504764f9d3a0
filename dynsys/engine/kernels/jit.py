"""Turning a Python function of lanes into machine code for this processor, through LLVM."""

import ctypes
import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from dynsys.engine.arithmetic.lanes import WHOLE, building
from dynsys.engine.kernels.cache import remembered
from dynsys.engine.kernels.statements import Array
from dynsys.engine.resources import without_collection
from dynsys.progress import stage

Definition = Callable[..., None]
_compiling = threading.RLock()


class Processor(NamedTuple):
    name: str
    features: str

    @property
    def floats_per_register(self) -> int:
        return 8 if "+avx512f" in self.features else 4 if "+avx" in self.features else 2


def _processor() -> Processor:
    """This one, unless $DYNSYS_CPU has LLVM's name for a lesser one, and then its features."""
    if chosen := os.environ.get("DYNSYS_CPU"):
        name, _, features = chosen.partition(",")
        return Processor(name, features)
    return Processor(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


PROCESSOR = _processor()


class Kernel:
    """Machine code that is called with arrays, whole numbers and other kernels.

    The call holds no lock of Python's, so threads run side by side.
    """

    def __init__(self, definition: Definition, code: bytes) -> None:
        self._kinds = _kinds_of(definition)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address = self._engine.get_function_address("kernel")
        types = [ctypes.c_void_p if _is_array(kind) else ctypes.c_int64 for kind in self._kinds]
        self._call = ctypes.CFUNCTYPE(None, *types)(self.address)

    def __call__(self, *arguments: "np.ndarray | Kernel | int") -> None:
        self._call(*map(_passed, arguments, self._kinds))


def _passed(argument: "np.ndarray | Kernel | int", kind: type) -> int:
    if isinstance(argument, np.ndarray):
        assert issubclass(kind, Array)
        assert argument.dtype == kind.dtype and argument.flags.c_contiguous
        return argument.ctypes.data
    return argument.address if isinstance(argument, Kernel) else int(argument)


def compiled(definition: Definition) -> Kernel:
    """The kernel that a function writes. Its positional arguments' annotations are their kinds."""
    with _compiling:
        return Kernel(definition, _machine_code(definition))


def kept(definition: Definition, **settings: object) -> Kernel:
    """The same for a kernel that serves every program, which is kept on disk."""
    with _compiling:
        return _kept(definition, **settings)


@functools.cache
def _kept(definition: Definition, **settings: object) -> Kernel:
    name = f"{definition.__module__}.{definition.__name__}"
    key = repr((name, settings, PROCESSOR, llvm.get_process_triple(), llvmlite.__version__))
    bound = functools.partial(definition, **settings)
    return Kernel(bound, remembered(key, lambda: _machine_code(bound)))


def aligned(count: int) -> np.ndarray:
    """Room for floats, from the start of a cache line: a vector across two is read twice."""
    room = np.empty(count + 8)
    return room[-room.ctypes.data % 64 // 8 :][:count]


def _is_array(kind: type) -> bool:
    return issubclass(kind, Array)


def _kinds_of(definition: Definition) -> list[type]:
    parameters = inspect.signature(definition).parameters.values()
    return [each.annotation for each in parameters if each.kind != each.KEYWORD_ONLY]


def _target() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*PROCESSOR, codemodel="jitdefault", jit=True)


@stage("compiling")
@without_collection()
def _machine_code(definition: Definition) -> bytes:
    kinds = _kinds_of(definition)
    module = ir.Module()
    module.triple = llvm.get_process_triple()
    types = [ir.PointerType() if _is_array(kind) else WHOLE for kind in kinds]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    token = building.set(builder)
    try:
        definition(*(kind(argument) for kind, argument in zip(kinds, function.args)))
    finally:
        building.reset(token)
    builder.ret_void()
    target = _target()
    parsed = llvm.parse_assembly(str(module))
    parsed.data_layout = str(target.target_data)
    parsed.verify()
    # The code is in vector form already, so a few quick passes are all that it needs.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(parsed, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return target.emit_object(parsed)
