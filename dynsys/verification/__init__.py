"""Rechecking the proofs in a stored result, with no search and none of the rule's own code."""

import json
import re
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
import xarray as xr

from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import DynsysError, InputError, blame
from dynsys.model.findings import findings, stored_overview
from dynsys.model.presentation import Check, Presentation, presentation_of
from dynsys.progress import stage
from dynsys.toolkit.proofs import graph_of, is_same
from dynsys.verification import first_release
from dynsys.version import VERSION

_NUMBER = re.compile(r"\d+\.?\d*(?:e[-+]?\d+)?")


@stage("verify")
def verify(result: xr.Dataset) -> list[Check]:
    """Recheck all that a result calls proved, and that its sentences follow from its values.

    Args:
        result: One of any analysis that has a checker, as each built-in one that proves has.

    Returns:
        A `Check` for each claim; none if the result claims no proof.

    Examples:
        >>> checks = dynsys.verify(dynsys.orbits(dynsys.system("henon"), period=1))
        >>> all(check.holds for check in checks)
        True
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(f"verify takes a result, not {type(result).__name__}")
    owner = presentation_of(result)
    if not owner.checkers and has_proved_finding(result):
        return [Check(f"what {owner.name} calls proved has a checker; load yours with -a", False)]
    if not owner.checkers:
        raise InputError(
            "only orbits and certificates, and other analyses that have a checker, hold proofs; "
            f"this is {owner.name!r}"
        )
    try:
        if not (has_proved_finding(result) or any(c.is_due(result) for c in owner.checkers)):
            return []
        return list(_checks(result, owner))
    except DynsysError as error:
        return [Check(f"the hypotheses hold ({error})", False)]
    except Exception as error:  # a damaged result, or a fault in a user's checker, raises any kind
        if "plugin" in result.attrs:
            return [Check(f"its checker runs ({blame(error)})", False)]
        return [Check("the result is whole", False)]


def has_proved_finding(result: xr.Dataset) -> bool:
    sentences = [*findings(result), *stored_overview(result)]
    return any(sentence.basis == "proved" for sentence in sentences)


def _checks(result: xr.Dataset, owner: Presentation) -> Iterator[Check]:
    graph = None
    if first_release.wrote(result):
        result, graph = first_release.upgraded(result)
    elif "graph" in result.attrs:
        graph = graph_of(result)
    if graph is not None:
        yield Check("the parameters are those of the stored graph", _has_parameters(result, graph))
    for checker in owner.checkers:
        found = checker.check(result, graph) or []
        checks = [found] if isinstance(found, Check) else list(found)
        yield from (Check(claim, bool(holds)) for claim, holds in checks)
        if not checks:
            yield Check("its checker checks some claim", False)
    yield Check("the summary follows from the values", _sentences_follow(result, owner))


def _has_parameters(result: xr.Dataset, traced: Trace) -> bool:
    stated = json.loads(result.attrs["parameters"])
    values = [
        Fraction(str(value))
        for name in dict.fromkeys(traced.slots)
        for value in np.ravel(stated[name])
    ]
    in_graph = (
        json.loads(result.attrs["graph"])["parameters"] if "graph" in result.attrs else stated
    )
    return in_graph == stated and values == list(traced.values)


def _sentences_follow(result: xr.Dataset, owner: Presentation) -> bool:
    """Whether the sentences are those that the values give.

    Another release may have worded what it observed otherwise, and rounded a bound to the
    nearest, so of its sentences only the proved ones count, to their last digit but one.
    """
    stored, due = (
        [*findings(one), *stored_overview(one)] for one in (result, owner.summarised(result))
    )
    if result.attrs["dynsys_version"] == VERSION:
        return stored == due
    proved = [text for basis, text in due if basis == "proved"]
    return all(
        any(_says_the_same(text, other) for other in proved)
        for basis, text in stored
        if basis == "proved"
    )


def _says_the_same(text: str, other: str) -> bool:
    ours, theirs = (np.array(_NUMBER.findall(each), float) for each in (text, other))
    return _NUMBER.sub("", text) == _NUMBER.sub("", other) and is_same(ours, theirs, 2e-5)
