"""Every public name is documented, and the examples in its docstring run."""

import doctest
import inspect
import re
from collections import defaultdict
from functools import cached_property

import numpy as np
import pytest
import xarray as xr

import dynsys
from dynsys import toolkit
from dynsys.model import registry


def public_objects():
    """Each function and class once, under the first name that it has."""
    found = {}
    for module in (dynsys, toolkit, toolkit.draw):
        for name in module.__all__:
            if callable(thing := getattr(module, name)):
                found.setdefault(thing, f"{module.__name__}.{name}")
    return {name: thing for thing, name in found.items()}


def documented_methods(classes):
    """Those that the reference shows. A method with no docstring is not public."""
    found = {}
    for owner, cls in classes.items():
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            if not name.startswith("_") and method.__doc__:
                found.setdefault(method, f"{owner}.{name}")
    return {name: method for method, name in found.items()}


PUBLIC = public_objects()
CLASSES = {name: thing for name, thing in PUBLIC.items() if inspect.isclass(thing)}
FUNCTIONS = {name: thing for name, thing in PUBLIC.items() if name not in CLASSES}
CALLABLES = FUNCTIONS | documented_methods(CLASSES)
DOCSTRINGS = {name: inspect.getdoc(thing) or "" for name, thing in (CLASSES | CALLABLES).items()}


def section(name, title):
    found = re.search(rf"^{title}:\n((?: .*\n?)+)", DOCSTRINGS[name], re.MULTILINE)
    return found[1] if found else ""


@pytest.mark.parametrize("name", CALLABLES)
def test_a_docstring_names_every_argument(name):
    arguments = [each for each in inspect.signature(CALLABLES[name]).parameters if each != "self"]
    assert re.findall(r"^    \**(\w+): \S", section(name, "Args"), re.MULTILINE) == arguments


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_an_example_that_uses_it(name):
    examples = doctest.DocTestParser().get_examples(DOCSTRINGS[name].partition("\nExamples:\n")[2])
    assert any(name.rpartition(".")[2] in example.source for example in examples)


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_describes_its_attributes(name):
    assert section(name, "Attributes") or issubclass(CLASSES[name], Exception)


@pytest.mark.parametrize("name", CLASSES)
def test_no_property_is_described_with_a_colon(name):
    """The reference would take the words before it for a type."""
    for _, member in inspect.getmembers(CLASSES[name]):
        if isinstance(member, property | cached_property):
            assert ": " not in (member.__doc__ or "").partition("\n")[0]


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if ">>>" in text])
def test_an_example_runs(name, folder, monkeypatch):
    for library in re.findall(r"import (torch|jax)", DOCSTRINGS[name]):
        pytest.importorskip(library)
    # What an example defines must not stay known to later tests.
    known = {kind: dict(things) for kind, things in registry._registered.items()}
    monkeypatch.setattr(registry, "_registered", defaultdict(dict, known))

    names = {"__name__": "__main__", "dynsys": dynsys, "np": np, "xr": xr}
    test = doctest.DocTestParser().get_doctest(DOCSTRINGS[name], names, name, None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    report = []
    outcome = doctest.DocTestRunner(verbose=False, optionflags=flags).run(test, out=report.append)
    if outcome.failed:
        pytest.fail("".join(report), pytrace=False)
