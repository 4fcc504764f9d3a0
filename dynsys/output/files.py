"""Writing files so that a failure never leaves half of one, or harms an earlier one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dynsys.model.errors import InputError


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns the system's refusal into one line."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror or error}") from error


def write_file(path: Path, contents: bytes | memoryview, *, overwrite: bool) -> None:
    """Write beside `path`, then rename."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
            if path.exists() and not overwrite:
                raise InputError(
                    f"{path} exists already; choose another name, or ask to overwrite it"
                )
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
