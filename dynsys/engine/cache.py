"""Compiled kernels, kept on disk under a hash of their source and of the engine's."""

import atexit
import functools
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from filelock import FileLock

HEADER = "import numpy as np\nfrom dynsys.engine import elementary, wide\n\n"
_compiling = threading.Lock()


def compile_kernel(source: str, signature: Any) -> Callable[..., Any]:
    """The function `kernel` that `source` defines, compiled for one signature."""
    with _compiling:
        return _load(HEADER + source, signature)


@functools.cache
def cache_folder() -> Path:
    """$DYNSYS_CACHE or the user's cache folder; a temporary one if that cannot be written."""
    folder = Path(os.environ.get("DYNSYS_CACHE") or platformdirs.user_cache_dir("dynsys"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return _temporary_folder()
    return folder.absolute()


@functools.cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="dynsys-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def _engine_digest() -> str:
    """Kernels inline the engine's functions, and Numba would not notice a change to those."""
    return _digest(sorted(Path(__file__).parent.glob("*.py"))) + numba.__version__ + sys.version


def _digest(files: list[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def _load(source: str, signature: Any) -> Callable[..., Any]:
    key = hashlib.sha256((source + str(signature) + _engine_digest()).encode()).hexdigest()[:32]
    try:
        return _build(cache_folder() / key, source, signature)
    except OSError:  # a full disk, or another user's files
        return _build(_temporary_folder() / key, source, signature)


def _build(folder: Path, source: str, signature: Any) -> Callable[..., Any]:
    module_file, seal = folder / "kernel.py", folder / "seal"

    def contents() -> bytes:
        return _digest([module_file, *sorted(folder.glob("*/*.nb?"))]).encode()

    with FileLock(folder.with_suffix(".lock")):
        # Numba would run damaged machine code, so a folder counts only while its seal matches.
        sealed = seal.is_file() and module_file.is_file() and seal.read_bytes()
        if not sealed or sealed != contents():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            module_file.write_text(source, encoding="utf-8")
        spec = importlib.util.spec_from_file_location(f"dynsys_kernel_{folder.name}", module_file)
        assert spec is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        exec(compile(source, module_file, "exec"), vars(module))
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            kernel = numba.njit(signature, cache=True, nogil=True, error_model="numpy")(
                module.kernel
            )
        finally:
            numba.config.CACHE_DIR = theirs
        if sealed != contents():
            seal.write_bytes(contents())
    return kernel
