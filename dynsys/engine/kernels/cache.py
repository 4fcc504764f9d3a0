"""Machine code, kept on disk under a hash of what it was made from and of the engine's source."""

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

ENGINE = Path(__file__).parents[1]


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


@functools.cache
def _engine_digest() -> str:
    """Kernels are made of the engine's functions, and nothing else would notice a change."""
    sources = (file.read_bytes() for file in sorted(ENGINE.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()
