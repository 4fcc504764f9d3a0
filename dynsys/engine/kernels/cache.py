"""Compiled kernels, kept on disk under a hash of their source and of the engine's."""

import functools
import hashlib
import os
import shutil
import sys
import threading
import types
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numba
import numba.extending
import platformdirs
from filelock import FileLock

ENGINE = Path(__file__).parents[1]
HEADER = "import numpy as np\nfrom dynsys.engine.kernels.cache import rare_function\n\n"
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
def _engine_digest() -> str:
    """Kernels inline the engine's functions, and Numba would not notice a change to those."""
    return _digest(sorted(ENGINE.rglob("*.py"))) + numba.__version__ + sys.version


def _digest(files: list[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def _load(source: str, signature: Signature) -> Kernel:
    key = hashlib.sha256((source + str(signature) + _engine_digest()).encode()).hexdigest()[:32]
    cache = Path(os.environ.get("DYNSYS_CACHE") or platformdirs.user_cache_dir("dynsys"))
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = cache.absolute() / key
        # Nobody waits: without locks, as on some shared file systems, that would be for ever.
        with nullcontext() if _is_sealed(folder) else FileLock(cache / f"{key}.lock", timeout=0):
            return _cached(folder, source, signature)
    except (OSError, NotImplementedError):  # a read-only home, a full disk, or no lock to be had
        return _jit(signature)(defined(source, key).kernel)


def _contents(folder: Path) -> bytes:
    return _digest([folder / "kernel.py", *sorted(folder.glob("*/*.nb?"))]).encode()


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


def remembered(key: str, make: Callable[[], bytes]) -> bytes:
    """Machine code from the cache's folder, or else newly made and left there if it can be."""
    file = _folder() / f"{_name(key)}.o"
    with suppress(OSError):
        seal, _, code = file.read_bytes().partition(b"\n")
        if seal == _seal(code):  # damaged machine code must never run
            return code
    code = make()
    with suppress(OSError):  # a read-only home, or a full disk
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write_bytes(_seal(code) + b"\n" + code)
    return code


def _seal(code: bytes) -> bytes:
    return hashlib.sha256(code).hexdigest().encode()


def _folder() -> Path:
    return Path(os.environ.get("DYNSYS_CACHE") or platformdirs.user_cache_dir("dynsys"))


def _name(key: str) -> str:
    return hashlib.sha256((key + _engine_digest()).encode()).hexdigest()[:32]
