"""Sending a job to a process that shares no memory with this one, and may lack the user's files."""

import io
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from dynsys.model import registry
from dynsys.model.analysis import Analysis
from dynsys.model.definitions import Definition
from dynsys.model.errors import InputError, blame, is_library
from dynsys.sweeps.scans.job import Job
from dynsys.version import VERSION

_by_value = threading.Lock()  # cloudpickle has one list of such modules for all threads


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        """What is built in goes by name, since the paper's analyses know Adam by identity."""
        if (
            isinstance(thing, Definition | Analysis)
            and registry.is_built_in(thing)
            and registry.registered(thing.kind, thing.name) is thing
        ):
            return registry.registered, (thing.kind, thing.name)
        if isinstance(thing, type(_by_value)):  # it guards what the other process has a copy of
            return threading.Lock, ()
        return super().reducer_override(thing)


def shipped(job: Job) -> bytes:
    """The job, with the code of the user's own files in it."""
    buffer = io.BytesIO()
    buffer.write(f"{VERSION}\n".encode())
    with _by_value, ExitStack() as stack:
        for module in _users_modules():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(buffer).dump(job)
        except Exception as error:  # an object's own __reduce__ may raise anything
            raise InputError(
                f"the scan cannot be sent to another process ({blame(error)}); make such an "
                "object inside the function that uses it, or run in this process with workers=0"
            ) from error
    return buffer.getvalue()


def received(shipment: bytes) -> Job:
    """Only for what `shipped` has just made: this runs the code in it."""
    version, _, job = shipment.partition(b"\n")
    if version.decode() != VERSION:
        raise InputError(f"it has dynsys {VERSION}, and the scan is from {version.decode()}")
    return pickle.loads(job)


def _users_modules() -> Iterator[ModuleType]:
    """Single files that no installer put there, and the packages beside a FILE.py:NAME."""
    taken = cloudpickle.list_registry_pickle_by_value()
    files = {
        name: Path(file)
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and "." not in name
        and name not in taken
        and (file := vars(module).get("__file__") or "").endswith(".py")
        and module.__name__ == name != "__main__"
        and not is_library(file)
    }
    folders = {file.parent for name, file in files.items() if name.startswith("dynsys_user_")}
    for name, file in files.items():
        if file.name != "__init__.py" or file.parents[1] in folders:
            yield sys.modules[name]
