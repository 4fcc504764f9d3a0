"""Kernels that Numba compiles from source, kept in the cache's folder."""

import functools
import shutil
import sys
import threading
import types
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import numba
import numba.extending
from filelock import FileLock

from dynsys.engine.kernels.cache import cache_folder, digest, name_for

HEADER = "import numpy as np\nfrom dynsys.engine.kernels.numba_cache import rare_function\n\n"
_jit = functools.partial(numba.njit, nogil=True, error_model="numpy")
rare_function = numba.extending.register_jitable(error_model="numpy")
_compiling = threading.Lock()


Signature: TypeAlias = "str | numba.core.typing.Signature"
Kernel = Callable[..., Any]


def compile_kernel(source: str, signature: Signature) -> Kernel:
    """The function `kernel` that `source` defines, compiled for one signature."""
    with _compiling:
        return _load(source, signature)


def defined(source: str, name: str, file: Path | str = "<generated>") -> types.ModuleType:
    """The module that generated source makes. Numba finds it again by its name."""
    module = sys.modules[f"dynsys_kernel_{name}"] = types.ModuleType(f"dynsys_kernel_{name}")
    exec(compile(HEADER + source, file, "exec"), vars(module))
    return module


@functools.cache
def _load(source: str, signature: Signature) -> Kernel:
    key = name_for(f"{source} {signature} {numba.__version__} {sys.version}")
    cache = cache_folder()
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = cache.absolute() / key
        # Nobody waits: without locks, as on some shared file systems, that would be for ever.
        with nullcontext() if _is_sealed(folder) else FileLock(cache / f"{key}.lock", timeout=0):
            return _cached(folder, source, signature)
    except (OSError, NotImplementedError):  # a read-only home, a full disk, or no lock to be had
        return _jit(signature)(defined(source, key).kernel)


def _contents(folder: Path) -> bytes:
    return digest([folder / "kernel.py", *sorted(folder.glob("*/*.nb?"))]).encode()


def _is_sealed(folder: Path) -> bool:
    """Numba would run damaged machine code, so a folder counts only while its seal matches."""
    seal = folder / "seal"
    return (
        seal.is_file()
        and (folder / "kernel.py").is_file()
        and seal.read_bytes() == _contents(folder)
    )


def _cached(folder: Path, source: str, signature: Signature) -> Kernel:
    file = folder / "kernel.py"
    if not _is_sealed(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        file.write_text(HEADER + source, encoding="utf-8")
    theirs = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        kernel = _jit(signature, cache=True)(defined(source, folder.name, file).kernel)
    finally:
        numba.config.CACHE_DIR = theirs
    if not _is_sealed(folder):
        (folder / "seal").write_bytes(_contents(folder))
    return kernel
