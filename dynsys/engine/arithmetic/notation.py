"""Formulas as text that SymPy reads, and as LaTeX. Text is parsed, and never run."""

import ast
import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from dynsys.engine.arithmetic.operations import Arithmetic
from dynsys.model.errors import InputError

LONGEST = 20_000  # characters
INFINITY = "oo"
EVERYWHERE = "True"
FUNCTIONS = ("sqrt", "exp", "log", "sin", "cos", "tanh", "atan")
GREEK = (
    "alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda",
    "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega",
)  # fmt: skip
_CAPITALS = ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega")
_GREEK_LETTERS = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", GREEK + _CAPITALS), eps="epsilon")
_SYMPY_GREEK = ("beta", "gamma", "zeta", "lambda", "pi")
# Neither SymPy nor Python has a name with one of these words in it.
_SAFE_WORDS = {"lr", "eps", "wd", "rate", "decay", "momentum", "dampening", "warmup", "curvature"}
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


class Relation(NamedTuple):
    left: str
    sign: str  # <, <=, >, >= or ==
    right: str

    def __str__(self) -> str:
        if self.sign == "==":
            return f"Eq({self.left}, {self.right})"
        return f"({self.left} {self.sign} {self.right})"


def symbol_text(name: str) -> str:
    """A name as it is, if SymPy surely takes it for a symbol. `beta` is a function there."""
    stem = name.rstrip("0123456789_")
    is_letter = re.fullmatch("[a-z]", stem) or stem in GREEK
    is_safe = (is_letter and name not in _SYMPY_GREEK) or _SAFE_WORDS & set(stem.split("_"))
    if is_safe and name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
        return name
    return f"Symbol({name!r})"


def equation(name: str, value: Fraction) -> Relation:
    return Relation(symbol_text(name), "==", str(value))


def read(text: str, arithmetic: Arithmetic, value_of: Callable[[str], Any]) -> Any:
    """A formula's value in any arithmetic, given that of each name."""

    def value(node: ast.expr) -> Any:
        if (name := _name(node)) is not None:
            return value_of(name)
        match node:
            case ast.Constant(int(whole)):
                return arithmetic("const", Fraction(whole), Fraction(whole))
            case ast.UnaryOp(ast.USub(), operand):
                return arithmetic("neg", *[value(operand)] * 2)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return arithmetic(_OPERATORS[type(sign)], value(left), value(right))
            case ast.Call(ast.Name(function), [operand], []) if function in FUNCTIONS:
                return arithmetic(function, *[value(operand)] * 2)
        raise _no_formula(text)

    return value(_parsed(text))


def symbols_in(text: str) -> list[str]:
    """The names in a formula or in conditions, each once."""

    def found(node: ast.AST) -> Iterator[str]:
        if (name := _name(node)) is not None:
            yield name
            return
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from found(child)

    return [] if text == INFINITY else list(dict.fromkeys(found(_parsed(text))))


def joined(relations: list[Relation]) -> str:
    return " & ".join(map(str, relations)) or EVERYWHERE


def relations_in(text: str) -> list[Relation]:
    """What `joined` wrote."""

    def found(node: ast.expr) -> Iterator[Relation]:
        match node:
            case ast.BinOp(left, ast.BitAnd(), right):
                yield from (*found(left), *found(right))
            case ast.Compare(left, [sign], [right]) if type(sign) in _RELATIONS:
                yield Relation(source(left), _RELATIONS[type(sign)], source(right))
            case ast.Call(ast.Name("Eq"), [left, right], []):
                yield Relation(source(left), "==", source(right))
            case _:
                raise _no_formula(text)

    def source(node: ast.expr) -> str:
        return ast.get_source_segment(text, node) or ""

    return [] if text == EVERYWHERE else list(found(_parsed(text)))


def plain_text(text: str) -> str:
    """A formula for a sentence, with each name as it is."""
    bare = re.sub(r"Symbol\('([^']*)'\)", r"\1", text)
    return "∞" if text == INFINITY else bare.replace("**", "^")


def is_conditions(text: str) -> bool:
    return text == EVERYWHERE or any(sign in text for sign in ("<", ">", "Eq("))


def plain_conditions(text: str) -> list[str]:
    return _chains(text, plain_text, {"<": "<", "<=": "≤", ">": ">", ">=": "≥", "==": "="})


def latex_conditions(text: str) -> list[str]:
    names = _latex_names(text)

    def write(side: str) -> str:
        return _latex(_parsed(side), names)

    return _chains(text, write, {"<": "<", "<=": r"\leq", ">": ">", ">=": r"\geq", "==": "="})


def _chains(text: str, write: Callable[[str], str], signs: dict[str, str]) -> list[str]:
    """0 ≤ β and then β < 1 are one chain."""
    chains: list[str] = []
    last = None
    for relation in relations_in(text):
        link = f" {signs[relation.sign]} {write(relation.right)}"
        shares_name = last and last.right == relation.left and symbols_in(relation.left)
        if last and shares_name and last.sign[0] == relation.sign[0] == "<":
            chains[-1] += link
        else:
            chains.append(write(relation.left) + link)
        last = relation
    return chains


def latex(text: str) -> str:
    return r"\infty" if text == INFINITY else _latex(_parsed(text), _latex_names(text))


def _latex(node: ast.expr, names: Mapping[str, str]) -> str:
    def whole(part: ast.expr) -> str:
        return _latex(part, names)

    def bracketed(part: ast.expr) -> str:
        inside = whole(part)
        return rf"\left({inside}\right)" if r"\frac" in inside else f"({inside})"

    def factor(part: ast.expr) -> str:
        is_sum = isinstance(part, ast.BinOp) and isinstance(part.op, ast.Add | ast.Sub)
        return bracketed(part) if is_sum else whole(part)

    if (name := _name(node)) is not None:
        return names[name]
    match node:
        case ast.Constant(int(number)):
            return str(number)
        case ast.UnaryOp(ast.USub(), operand):
            return f"-{factor(operand)}"
        case ast.BinOp(left, ast.Add(), right):
            return f"{whole(left)} + {whole(right)}"
        case ast.BinOp(left, ast.Sub(), right):
            return f"{whole(left)} - {factor(right)}"
        case ast.BinOp(left, ast.Mult(), right):
            second = factor(right)
            between = r" \cdot " if second[0] in "-0123456789" else r"\,"
            return factor(left) + between + second
        case ast.BinOp(left, ast.Div(), right):
            return rf"\frac{{{whole(left)}}}{{{whole(right)}}}"
        case ast.BinOp(left, ast.Pow(), right):
            is_simple = _name(left) is not None or isinstance(left, ast.Constant)
            return f"{whole(left) if is_simple else bracketed(left)}^{{{whole(right)}}}"
        case ast.Call(ast.Name("sqrt"), [operand]):
            return rf"\sqrt{{{whole(operand)}}}"
        case ast.Call(ast.Name(function), [operand]) if function in FUNCTIONS:
            return f"\\{function.replace('atan', 'arctan')}{bracketed(operand)}"
    raise _no_formula(ast.unparse(node))


def _latex_names(text: str) -> dict[str, str]:
    """Two names that would be one letter, as `eps` and `epsilon` would, are both spelled out."""
    letters = {name: _as_letter(name) for name in symbols_in(text)}
    uses = Counter(letters.values())
    return {
        name: letter if letter and uses[letter] == 1 else _spelled(name)
        for name, letter in letters.items()
    }


def _as_letter(name: str) -> str | None:
    parts = re.fullmatch(r"([^\W\d_]+)(_*)([0-9]*)", name)
    if parts is None:
        return None
    stem, underscores, digits = parts.groups()
    stem = _GREEK_LETTERS.get(stem, stem)
    if stem in GREEK or stem in _CAPITALS:
        letter = "\\" + stem.replace("epsilon", "varepsilon")
    elif len(stem) == 1 and stem.isascii():
        letter = stem if digits else stem + "'" * len(underscores)  # w_ is not the rule's own w
    else:
        return None
    return f"{letter}_{{{digits}}}" if digits else letter


def _spelled(name: str) -> str:
    letters = re.sub(r"[^\w\[\].]", "?", name).replace("_", r"\_")
    return rf"\mathrm{{{letters}}}"


def _name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name) if symbol_text(name) == name:
            return name
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))], []):
            return name
    return None


def _parsed(text: str) -> ast.expr:
    if len(text) > LONGEST:
        raise InputError(f"a formula has at most {LONGEST:,} characters")
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _no_formula(text) from None


def _no_formula(text: str) -> InputError:
    return InputError(f"this is not a formula as dynsys writes them: {text[:60]!r}")
