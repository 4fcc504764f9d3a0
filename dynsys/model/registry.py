"""Names: the catalogue's, other packages' through entry points, FILE.py:NAME and MODULE:NAME."""

import difflib
import importlib.machinery
import importlib.metadata
import linecache
import pkgutil
import re
import sys
import types
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dynsys.model.errors import BadDefinition, BrokenPlugin, InputError, blame, unknown
from dynsys.model.values import tidy

# What may stand under each heading: `--map` takes optimizers too.
KINDS = {"map": ("optimizer", "map"), "loss": ("loss",), "analysis": ("analysis",)}
GROUPS = {
    "optimizer": "dynsys.optimizers",
    "map": "dynsys.maps",
    "loss": "dynsys.losses",
    "analysis": "dynsys.analyses",
}

MOST_LISTED = 20  # of a module's names, beside a mistyped one
USERS_OWN = "own analysis"  # also those that a built-in name hides

# Each turns another library's optimizer into an `Origin`, and returns anything else unchanged.
importers: list[Callable[[Any], Any]] = []
_registered: dict[str, dict[str, Any]] = defaultdict(dict)


def spelling(name: str) -> str:
    """The one spelling of a name: `Heavy_Ball` is `heavy-ball`."""
    return tidy(name).lower().replace("_", "-").replace(" ", "-")


def register(thing: Any) -> None:
    """Make a definition or an analysis known by its name. Users cannot take a built-in's name."""
    known = _registered[thing.kind]
    key = spelling(thing.name)
    if is_built_in(thing) or not is_built_in(known.get(key)):
        known[key] = thing
    if thing.kind == "analysis" and not is_built_in(thing):
        _registered[USERS_OWN][key] = thing


def registered(kind: str, name: str) -> Any:
    """What is known by this name already, or None. This loads no file and no plug-in."""
    return _registered[kind].get(spelling(name))


def owner(name: str, is_plugin: bool) -> Any:
    """What presents the results of this name, or None. A stored name never leads to a file."""
    if not is_plugin:
        return registered("result", name) or registered("analysis", name)
    entry = _entry_points("analysis").get(spelling(name))
    with suppress(BrokenPlugin):
        return registered(USERS_OWN, name) or (entry and _load(entry))


def is_built_in(thing: Any) -> bool:
    return hasattr(thing, "function") and thing.function.__module__.startswith("dynsys.")


def is_file(name: str) -> bool:
    """Whether a name is meant as FILE.py:NAME."""
    return re.search(r"\.py(?![a-z_]\w*[.:])", name.lower()) is not None


def names(heading: str) -> list[str]:
    """Those that are known under a heading, and then the plug-ins', none of which this loads."""
    return [*(key for kind in KINDS[heading] for key in _registered[kind]), *_plugged(heading)]


def find(heading: str, name: Any) -> Any:
    """The map, loss or analysis that `name` stands for; a definition stands for itself."""
    kinds = KINDS[heading]
    if isinstance(name, str):
        name = _from_file(heading, name) if is_file(name) else _by_name(heading, name)
    for importer in importers if heading == "map" else []:
        name = importer(name)
    if getattr(name, "kind", None) not in kinds:
        decorators = " or ".join(f"@dynsys.{kind.replace('map', 'discrete_map')}" for kind in kinds)
        shown = getattr(name, "__name__", None) or getattr(name, "name", name)
        raise InputError(f"{shown!r} is not a {heading}; define one with {decorators}")
    return name


def everything() -> tuple[dict[str, dict[str, Any]], list[str]]:
    """All that is known, by kind and name, and one line for each plug-in that is broken."""
    known = {}
    problems = []
    for kind in GROUPS:
        known[kind] = dict(_registered[kind])
        for name, entry in _entry_points(kind).items():
            try:
                known[kind].setdefault(name, _load(entry))
            except InputError as error:
                problems.append(str(error))
    return known, problems


def load_name(reference: str) -> Any:
    """Whatever FILE.py:NAME refers to."""
    path, _, name = reference.rpartition(":")
    if not path.lower().endswith(".py"):
        raise InputError(f"expected FILE.py:NAME, not {reference!r}")
    contents = _run_file(path)
    if name.strip() not in contents:
        public = [key for key, value in contents.items() if callable(value)]
        raise unknown(f"name in {path}:", name, public)
    return contents[name.strip()]


def _by_name(heading: str, name: str) -> Any:
    key = spelling(name)
    for kind in KINDS[heading]:
        if key in _registered[kind]:
            return _registered[kind][key]
    plugged = _plugged(heading)
    if key in plugged:
        return _load(plugged[key])
    if heading == "map" and re.fullmatch(r"[^\W\d]\w*([.:][^\W\d]\w*)+", tidy(name)):
        return _from_module(tidy(name))
    raise unknown(heading, name, names(heading))


def _from_module(reference: str) -> Any:
    """What MODULE:NAME refers to. A dot may stand for the colon."""
    module, name = re.split(r"[.:](?=\w+$)", reference)
    try:
        holder = pkgutil.resolve_name(module)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot load {reference}: {error.name} is not installed") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {reference}: {blame(error)}") from error
    public = [key for key in dir(holder) if callable(getattr(holder, key, None)) and key[0] != "_"]
    alike = [key for key in public if key.lower() == name.lower()]
    if name not in public and len(alike) != 1:
        near = difflib.get_close_matches(name, public, MOST_LISTED, cutoff=0)
        raise unknown(f"name in {module}:", name, sorted(near))
    return getattr(holder, name if name in public else alike[0])


def _plugged(heading: str) -> dict[str, importlib.metadata.EntryPoint]:
    return {key: entry for kind in KINDS[heading] for key, entry in _entry_points(kind).items()}


def _entry_points(kind: str) -> dict[str, importlib.metadata.EntryPoint]:
    return {spelling(e.name): e for e in importlib.metadata.entry_points(group=GROUPS[kind])}


def _load(entry: importlib.metadata.EntryPoint) -> Any:
    try:
        thing = entry.load()
        if getattr(thing, "kind", None) not in GROUPS:
            raise InputError("it is not a map, an optimizer, a loss or an analysis")
        return replace(thing, name=spelling(entry.name))
    except (Exception, SystemExit) as error:
        raise BrokenPlugin(
            f"plug-in {entry.name} ({entry.value}) is broken: {blame(error)}"
        ) from error


def _from_file(heading: str, reference: str) -> Any:
    reference = reference.strip()
    if not reference.lower().endswith(".py"):
        return load_name(reference)
    found = {
        name: thing
        for name, thing in _run_file(reference).items()
        # Asking the module `dynsys` for an attribute would import all of it.
        if not isinstance(thing, types.ModuleType)
        and getattr(thing, "kind", None) in KINDS[heading]
    }
    if len(found) != 1:
        raise InputError(f"write {reference}:NAME; the file defines {', '.join(found) or 'none'}")
    return found.popitem()[1]


def _run_file(filename: str) -> dict[str, Any]:
    path = Path(filename).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"there is no file {filename}")
    module = types.ModuleType(f"dynsys_user_{path.stem}")
    module.__file__ = str(path)
    loader = importlib.machinery.SourceFileLoader(module.__name__, str(path))
    linecache.checkcache(str(path))
    # Bytecode is trusted by size and whole seconds, which a quick edit of a helper can defeat.
    writing = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(path.parent))
    sys.modules[module.__name__] = module
    try:
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, BadDefinition) else blame(error)
        raise BrokenPlugin(f"cannot load {filename}: {cause}") from error
    finally:
        sys.path.remove(str(path.parent))
        sys.dont_write_bytecode = writing
    return vars(module)
