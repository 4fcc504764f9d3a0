"""Formulas in a rule's parameters: finding them, checking them, and reading their text."""

import contextlib
import json
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynsys.checks.formulas import Claim, verdict
from dynsys.engine.arithmetic import notation
from dynsys.engine.arithmetic.notation import equation
from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.arithmetic.positivity import Interval
from dynsys.engine.frozen.frozen_map import frozen
from dynsys.engine.frozen.region_rule import Subject
from dynsys.engine.tracing.linearity import affine_part
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.analysis import require_system
from dynsys.model.errors import NO_FROZEN_MAP, InputError, NotApplicable
from dynsys.model.network import Network
from dynsys.model.parameters import LOSS
from dynsys.model.provenance import as_json
from dynsys.model.system import System
from dynsys.model.values import Range, exact
from dynsys.progress import stage
from dynsys.searches.formulas.proposals import NoClosedForm
from dynsys.searches.formulas.search import TOPICS, Effort, find_other, find_threshold

BRIEF = Effort(attempts=3, work=12_000, variables=4)
LONGEST_FOR_BRIEF = 20_000  # instructions of the rule
_COMPARED = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Formula:
    r"""An expression or some conditions, in the text that `formulas` gives. It is never run.

    Attributes:
        text: What SymPy reads.

    Examples:
        >>> from dynsys.toolkit import Formula
        >>> print(Formula("2/(eta*(1 - Symbol('beta')))").latex)
        \frac{2}{\eta\,(1 - \beta)}
    """

    text: str

    @property
    def plain(self) -> str:
        """As a sentence shows it."""
        if notation.is_conditions(self.text):
            return ", ".join(notation.plain_conditions(self.text))
        return notation.plain_text(self.text)

    @property
    def latex(self) -> str:
        """As LaTeX, without dollar signs."""
        if notation.is_conditions(self.text):
            return r",\quad ".join(notation.latex_conditions(self.text))
        return notation.latex(self.text)

    @property
    def symbols(self) -> list[str]:
        """The names in it."""
        return notation.symbols_in(self.text)

    def at(self, values: Mapping[str, ArrayLike]) -> np.ndarray:
        """Its value in float64, or whether the conditions all hold.

        Args:
            values: A number or an array for each of its `symbols`.

        Examples:
            >>> from dynsys.toolkit import Formula
            >>> Formula("2/eta").at({"eta": [0.5, 4]}).tolist()
            [4.0, 0.5]
            >>> Formula("(eta > 0) & (eta < 1)").at({"eta": [0.5, 4]}).tolist()
            [True, False]
        """
        if missing := [name for name in self.symbols if name not in values]:
            raise InputError(f"the formula needs a value of {', '.join(missing)}")

        def value(text: str) -> np.ndarray:
            return notation.read(text, on_floats, lambda name: np.asarray(values[name], float))

        if not notation.is_conditions(self.text):
            return np.asarray(np.inf if self.text == notation.INFINITY else value(self.text))
        holds = np.asarray(True)
        for left, sign, right in notation.relations_in(self.text):
            holds = holds & _COMPARED.get(sign, operator.eq)(value(left), value(right))
        return holds


class Formulas(NamedTuple):
    """What `find_formulas` found.

    Attributes:
        claims: Each `Claim`, by its topic. All rest on the threshold's.
        is_proved: False if they are only observed, as where the rule holds a rounded constant.
        reasons: Why there is no formula, for each topic that was sought in vain.
    """

    claims: dict[str, Claim]
    is_proved: bool
    reasons: dict[str, str]


class Setting(NamedTuple):
    """What a rule's formulas take as given, and what they call their own variables.

    Attributes:
        values: The parameters that may stand in a formula, at their exact values.
        curvature: That of the quadratic on which p moves. It is the loss's own if that is a
            convex quadratic in one dimension, and otherwise 1.
        w: The name of w, which has an underscore after it if the rule has a `w` of its own.
        sharpness: Likewise the name of S.
    """

    values: dict[str, Fraction]
    curvature: Fraction
    w: str
    sharpness: str


def setting_of(system: System | Trace) -> Setting:
    """What the formulas of an optimizer take as given.

    Args:
        system: What `dynsys.system` returned, or the stored graph that a checker receives.

    Examples:
        >>> from dynsys.toolkit import setting_of
        >>> setting_of(dynsys.system("gd", eta=0.5, curvature=3))
        Setting(values={'eta': Fraction(1, 2)}, curvature=Fraction(3, 1), w='w', sharpness='S')
    """
    subject = _subject_of(system if isinstance(system, Trace) else trace(system))
    return Setting(subject.values, subject.curvature, *map(subject.free_name, ("w", "S")))


@stage("seeking formulas")
def find_formulas(system: System, brief: bool = False) -> Formulas:
    """Formulas in an optimizer's parameters, each with a region around their given values.

    Args:
        system: What `dynsys.system` returned.
        brief: Seek only the threshold, and give up within a fraction of a second.

    Raises:
        NotApplicable: With the reason, if the rule has no frozen map.

    Examples:
        >>> from dynsys.toolkit import find_formulas
        >>> claim = find_formulas(dynsys.system("gd"), brief=True).claims["threshold"]
        >>> claim.formulas, claim.conditions
        ({'threshold': '2/eta'}, '(eta > 0)')
    """
    if isinstance(require_system(system).loss, Network):
        raise NotApplicable("formulas belong to the rule; ask for them without the model")
    at_point = frozen(system)
    at_point.require_derived()
    subject = _subject_of(trace(system))
    variables = system.variables
    ranges = {name: _interval(variables[name].range, v) for name, v in subject.values.items()}
    subject = replace(subject, ranges=ranges)
    settings = _settings(json.loads(as_json(system.parameters)), subject.slots)
    try:
        if brief and len(subject.rule.program.code) > LONGEST_FOR_BRIEF:
            raise NotApplicable("the rule is too long for a brief search")
        threshold = find_threshold(subject, at_point, BRIEF if brief else Effort())
    except NoClosedForm as error:
        point = [equation(name, value) for name, value in subject.values.items()]
        texts = {"threshold_polynomial": error.polynomial}
        claim = Claim("threshold", texts, notation.joined([*settings, *point]))
        return Formulas({"threshold": claim}, False, {"threshold": str(error)})
    except NotApplicable as error:
        return Formulas({}, False, {"threshold": str(error)})
    found = {"threshold": threshold}
    reasons = {}
    for topic in () if brief else TOPICS:
        try:
            found[topic] = find_other(topic, subject, at_point, threshold)
        except NotApplicable as error:
            reasons[topic] = str(error)
    claims = {
        topic: claim._replace(
            conditions=notation.joined([*settings, *notation.relations_in(claim.conditions)])
        )
        for topic, (claim, _, _) in found.items()
    }
    return Formulas(claims, all(each.is_proved for each in found.values()), reasons)


def check_claim(result: xr.Dataset, graph: Trace, threshold: Claim, claim: Claim) -> bool:
    """Whether a claim's formulas are proved of a stored rule, at every point of its region.

    The region must hold the stored parameters.

    Args:
        result: The stored result, for its parameters.
        graph: The stored trace that a checker receives.
        threshold: The claim that gives S*, which is checked on that region too.
        claim: The one to check. It may be `threshold` itself.

    Examples:
        >>> from dynsys.toolkit import Claim, check_claim, graph_of
        >>> result = dynsys.stability(dynsys.system("gd"), steps=1)
        >>> graph = graph_of(result)
        >>> claim = Claim("threshold", {"threshold": "2/eta"}, "(eta > 0)", "flip")
        >>> check_claim(result, graph, claim, claim)
        True
        >>> check_claim(result, graph, claim, claim._replace(conditions="(eta >= 0)"))
        False
    """
    subject = _subject_of(graph)
    if verdict(subject, threshold, claim) is not True:
        return False
    settings = _settings(json.loads(result.attrs["parameters"]), graph.slots)
    stated = {
        relation
        for relation in notation.relations_in(claim.conditions)
        if relation.sign == "==" and not subject.values.keys() & notation.symbols_in(relation.left)
    }
    return stated == set(settings)


def _settings(parameters: Mapping[str, object], slots: Collection[str]) -> list[notation.Relation]:
    """The numbers that shaped the rule without being parameters of its trace, such as counts."""
    found = []
    for name, value in parameters.items():
        if name not in slots and not name.startswith(LOSS) and isinstance(value, int | float | str):
            with contextlib.suppress(InputError):
                found.append(equation(name, exact(str(value))))
    return found


def _subject_of(traced: Trace) -> Subject:
    if traced.rule is None or traced.loss is None:
        raise NotApplicable(NO_FROZEN_MAP)
    curvature = Fraction(1)
    if traced.rule.dimension == 1 and traced.loss.exact:
        quadratic = affine_part(traced.loss, traced.values, slice(1, None))
        if quadratic is not None and quadratic[0].item() > 0:
            curvature = quadratic[0].item()
    pinned = frozenset(name for name in traced.pinned if not name.startswith(LOSS))
    in_starts = {state: frozenset(names) for state, names in traced.in_starts}
    return Subject(traced.rule, traced.slots, pinned, curvature, in_starts=in_starts)


def _interval(declared: Range, value: Fraction) -> Interval:
    """With no declared bound on the side of 0, a parameter keeps its sign."""
    found = Interval(declared.low, declared.high, declared.text[0] == "[", declared.text[-1] == "]")
    if value >= 0 and declared.low is None:
        return found.above(Fraction(0), True)
    return found.below(Fraction(0), True) if value < 0 and declared.high is None else found
