"""A traced step, written as the rule that a user would write in NumPy."""

import collections
import functools
import hashlib
import itertools
import keyword
import linecache
import math
import re
import textwrap
import types
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Annotated

import numpy as np

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.step import State, Step
from dynsys.bridges.importing.terms import Term
from dynsys.engine.tracing.spelling import ATOM, Text
from dynsys.model.definitions import Definition, optimizer, scalar
from dynsys.model.values import Range

LONGEST = 60  # characters in an expression before it gets a name
RESERVED = ("x", "t", "grad", "np", "dynsys", "Annotated", "float", "function")
Setting = Fraction | float | int | str | None
_COMPARISON, _OR, _AND, _SUM, _PRODUCT, _SIGN, _POWER = range(7)
_OPERATORS = {
    "less": ("<", _COMPARISON),
    "less_equal": ("<=", _COMPARISON),
    "greater": (">", _COMPARISON),
    "greater_equal": (">=", _COMPARISON),
    "equal": ("==", _COMPARISON),
    "not_equal": ("!=", _COMPARISON),
    "logical_or": ("|", _OR),
    "logical_and": ("&", _AND),
    "add": ("+", _SUM),
    "subtract": ("-", _SUM),
    "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
    "remainder": ("%", _PRODUCT),
    "power": ("**", _POWER),
}


def identifier(wish: str, taken: Iterable[str] = ()) -> str:
    """A free name like this one. Nothing else of a library's text is written into the source."""
    stem = re.sub(r"\W+", "_", wish, flags=re.ASCII).strip("_")
    if not stem.isidentifier() or keyword.iskeyword(stem):
        stem = f"state_{stem}"
    used = {*taken, *RESERVED}
    names = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2)))
    return next(name for name in names if name not in used)


def written(
    name: str,
    about: str,
    step: Step,
    parameters: Mapping[str, Term],
    settings: Mapping[str, Setting],
) -> str:
    """The rule's source. Its `settings` are listed for the reader, but are built into the step."""
    names = {leaf: name for name, leaf in parameters.items()}
    names |= {terms.leaf("parameter", name, 0): name for name in settings}
    names |= {step.states[0].leaf: "x", step.t: "t"}
    for state in step.states[1:]:
        names[state.leaf] = identifier(state.leaf.detail, names.values())
    signed = step.never_negative()
    is_timed = any(step.t in state.following.leaves for state in step.states)

    def declared(leaf: Term, allowed: object) -> str:
        return names[leaf] + (f': Annotated[float, dynsys.Range("{allowed}")]' if allowed else "")

    def keyword_of(name: str, leaf: Term) -> str:
        allowed = step.ranges.get(name)
        return f"{declared(leaf, allowed)}{' = ' if allowed else '='}{float(leaf.sample)!r}"

    keywords = ["t"] if is_timed else []
    keywords += itertools.starmap(keyword_of, parameters.items())
    keywords += (f"{name}={_literal(value)}" for name, value in settings.items())
    docstring = '"""' + re.sub(r"[^-+,.\w ]", "?", about) + '"""'
    built_in = [f"# Built in: {', '.join(settings)}."] if settings else []
    arguments = ["grad", *(declared(s.leaf, s.leaf in signed and "[0, inf)") for s in step.states)]
    arguments += ["*", *keywords] if keywords else []
    starts = [f"{names[state.leaf]}={_start(state, names)}" for state in step.states[1:]]
    lines = [
        *_listed("@dynsys.optimizer(", starts, ")"),
        *_listed(f"def {identifier(name.rpartition('.')[2])}(", arguments, "):"),
        textwrap.indent("\n".join([docstring, *built_in, *_body(step, names)]), "    "),
    ]
    return "\n".join(lines) + "\n"


def defined(source: str) -> Definition:
    """What running this source defines."""
    filename = f"<imported rule {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    dynsys = types.SimpleNamespace(optimizer=optimizer, scalar=scalar, Range=Range)
    names = {"__name__": "imported_rule", "np": np, "dynsys": dynsys, "Annotated": Annotated}
    exec(compile(source, filename, "exec"), names)
    return next(each for each in names.values() if isinstance(each, Definition))


def _literal(value: Setting) -> str:
    return _number(float(value)) if isinstance(value, Fraction | float) else repr(value)


def _listed(opening: str, entries: list[str], closing: str) -> list[str]:
    line = opening + ", ".join(entries) + closing
    return [line] if len(line) <= 100 else [opening, *(f"    {e}," for e in entries), closing]


def _start(state: State, names: Mapping[Term, str]) -> str:
    texts = {leaf: Text(name) for leaf, name in names.items()}
    for each in terms.below([state.start.core]):
        if each not in texts:
            texts[each] = _expression(each, [texts[operand] for operand in each.operands], False)
    text = texts[state.start.core].text
    if state.start.leaves:
        # A start that names x is made again when a parameter changes.
        named = {"x", *(names[leaf] for leaf in state.start.leaves)}
        text = f"lambda {', '.join(sorted(named))}: {text}"
    return text if state.leaf.shape else f"dynsys.scalar({text})"


def _body(step: Step, names: Mapping[Term, str]) -> list[str]:
    results = [state.following.core for state in step.states]
    ordered = terms.below(results)
    uses = collections.Counter(operand for each in ordered for operand in each.operands)
    chosen = terms.below(b for each in ordered if each.kind == "where" for b in each.operands)
    wishes = {each: "g" for each in ordered if each.kind == "gradient"}
    wishes |= {new: f"new_{names[state.leaf]}" for state, new in zip(step.states, results)}
    texts = {leaf: Text(name) for leaf, name in names.items()}
    taken = set(names.values())
    numbers = itertools.count(1)
    guarded = set(chosen)
    lines = []
    for each in ordered:
        if each in texts:
            continue
        found = _expression(each, [texts[operand] for operand in each.operands], each in guarded)
        is_short = not each.shape and len(found.text) <= 12
        is_shared = uses[each] > 1 and not is_short
        if each in wishes or is_shared or len(found.text) > LONGEST:
            name = identifier(wishes.get(each) or f"a{next(numbers)}", taken)
            taken.add(name)
            lines.append(f"{name} = {found.text}")
            found = Text(name)
        texts[each] = found
    return [*lines, f"return {', '.join(texts[result].text for result in results)}"]


def _expression(term: Term, operands: list[Text], is_guarded: bool) -> Text:
    """`is_guarded` says that it may be computed where it has no value, and is then not chosen."""
    listed = ", ".join(operand.text for operand in operands)
    if term.kind in _OPERATORS and not (is_guarded and _may_raise(term)):
        return _operation(term, *operands)
    match term.kind:
        case "constant":
            return _constant(term.sample)
        case "gradient":
            return Text(f"grad({listed})")
        case "value":
            return Text(f"grad.value({listed})")
        case "negative":
            return Text(f"-{operands[0].within(_PRODUCT)}", _PRODUCT)
        case "number":
            return Text(f"1.0 * {operands[0].within(_SIGN)}", _PRODUCT)
        case "power":
            return Text(f"np.float_power({listed})")
        case "broadcast":
            return Text(f"np.broadcast_to({listed}, {term.shape})")
        case "concatenate":
            return Text(f"np.concatenate([{listed}])")
        case "take" if term.shape and np.array_equal(
            term.detail.ravel(), range(term.operands[0].size)
        ):
            return Text(f"np.reshape({listed}, {term.shape})")
        case "take":
            return Text(f"np.take({listed}, {term.detail.tolist()})")
    return Text(f"np.{term.kind}({listed}{f', axis={term.detail}' if term.detail else ''})")


def _may_raise(term: Term) -> bool:
    """Whether Python's own numbers might raise an error here, or turn complex, unlike NumPy's."""
    if term.kind not in ("divide", "remainder", "power"):
        return False
    if any(leaf.kind == "state" for leaf in term.leaves):
        return False
    b = term.operands[1]
    if term.kind == "power":
        return not (b.equals(2) or (b.kind == "time" and term.operands[0].is_fixed))
    return not b.is_constant or b.equals(0)


def _operation(term: Term, a: Text, b: Text) -> Text:
    sign, binding = _OPERATORS[term.kind]
    if term.kind == "add" and term.operands[1].is_constant and re.fullmatch(r"-[\d.e-]+", b.text):
        return Text(f"{a.within(binding)} - {b.text[1:]}", binding)
    if term.kind == "power":
        return Text(f"{a.within(ATOM)}**{b.within(_SIGN)}", binding)
    left = a.within(binding + 1 if binding == _COMPARISON else binding)
    return Text(f"{left} {sign} {b.within(binding + 1)}", binding)


def _constant(entries: np.ndarray) -> Text:
    if entries.ndim:
        return Text(f"np.array({_nested(entries)})")
    text = _nested(entries)
    return Text(text, _SIGN if text.startswith("-") else ATOM)


def _nested(entries: np.ndarray) -> str:
    if entries.ndim:
        return f"[{', '.join(map(_nested, entries))}]"
    return str(bool(entries)) if entries.dtype == bool else _number(float(entries))


@functools.cache
def _number(value: float) -> str:
    if not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    # A finished chain holds 1 − 0.9 as 0.09999999999999998, which would spoil exact answers.
    complement = float(f"{1 - value:.8g}")
    if 0 < complement < 1 and 1 - complement == value:
        value = float(1 - Decimal(repr(complement)))
    return repr(value).removesuffix(".0")
