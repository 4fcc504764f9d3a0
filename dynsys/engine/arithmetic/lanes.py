"""Numbers whose operators write vector instructions, with one lane for each orbit.

A function of these runs once, while its kernel is being built. The same function gives the code
for one orbit and for many, which is why a sweep's cell equals the single run to the last bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar

from llvmlite import ir

DOUBLE = ir.DoubleType()
WHOLE = ir.IntType(64)
FLAG = ir.IntType(1)
building: ContextVar[ir.IRBuilder] = ContextVar("building")


def _arithmetic(
    of_floats: str, of_wholes: str, is_reflected: bool = False
) -> Callable[[Lanes, Operand], Lanes]:
    def operator(self: Lanes, other: Operand) -> Lanes:
        operands = alike(other, self) if is_reflected else alike(self, other)
        name = of_floats if self.kind == DOUBLE else of_wholes
        return Lanes(getattr(building.get(), name)(*operands))

    return operator


def _comparison(symbol: str) -> Callable[[Lanes, Operand], Lanes]:
    def operator(self: Lanes, other: Operand) -> Lanes:
        builder = building.get()
        compare = builder.fcmp_ordered if self.kind == DOUBLE else builder.icmp_signed
        return Lanes(compare(symbol, *alike(self, other)))

    return operator


class Lanes:
    """Floats, whole numbers or flags. One of width 1 is spread over the lanes of a wider one."""

    def __init__(self, value: ir.Value) -> None:
        self.value = value
        is_vector = isinstance(value.type, ir.VectorType)
        self.kind = value.type.element if is_vector else value.type
        self.width = value.type.count if is_vector else 1

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", is_reflected=True)
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __rtruediv__ = _arithmetic("fdiv", "sdiv", is_reflected=True)
    __mod__ = _arithmetic("frem", "srem")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "lshr")
    # Each comparison with NaN is false.
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __neg__(self) -> Lanes:
        return Lanes(building.get().fneg(self.value))

    def __invert__(self) -> Lanes:
        return self ^ 1

    def __abs__(self) -> Lanes:
        return intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("lanes have no value until the kernel runs; use `where` or `when`")

    def viewed_as(self, kind: ir.Type) -> Lanes:
        """The same bits."""
        return Lanes(building.get().bitcast(self.value, type_of(kind, self.width)))

    def as_float(self) -> Lanes:
        if self.kind == FLAG:
            return where(self, 1.0, 0.0)
        return Lanes(building.get().sitofp(self.value, type_of(DOUBLE, self.width)))

    def any(self) -> Lanes:
        """Whether any of these flags is set."""
        return Lanes(building.get().bitcast(self.value, ir.IntType(self.width))).differs(0)

    def lane(self, index: Operand) -> Lanes:
        if self.width == 1:
            return self
        return Lanes(building.get().extract_element(self.value, spread(index, 1, WHOLE).value))


Operand = Lanes | float


def type_of(kind: ir.Type, width: int) -> ir.Type:
    return kind if width == 1 else ir.VectorType(kind, width)


def spread(operand: Operand, width: int, kind: ir.Type = DOUBLE) -> Lanes:
    """The operand in each of so many lanes. A Python number becomes one of this kind."""
    if not isinstance(operand, Lanes):
        operand = Lanes(kind(float(operand) if kind == DOUBLE else int(operand)))
    if operand.width == width:
        return operand
    builder = building.get()
    blank = type_of(operand.kind, width)(ir.Undefined)
    first = builder.insert_element(blank, operand.value, WHOLE(0))
    return Lanes(builder.shuffle_vector(first, blank, _zeros(width)))


def joined(numbers: Sequence[Lanes]) -> Lanes:
    """One lane for each of these single numbers."""
    if len(numbers) == 1:
        return numbers[0]
    vector = type_of(numbers[0].kind, len(numbers))(ir.Undefined)
    for lane, number in enumerate(numbers):
        vector = building.get().insert_element(vector, number.value, WHOLE(lane))
    return Lanes(vector)


def _zeros(width: int) -> ir.Constant:
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), width), [0] * width)
    zeros.get_reference = lambda: "zeroinitializer"  # far quicker to print and to parse
    return zeros


def alike(*operands: Operand, width: int = 1) -> list[ir.Value]:
    """The operands' values, all of one type."""
    given = [operand for operand in operands if isinstance(operand, Lanes)]
    width = max([width, *(operand.width for operand in given)])
    kind = given[0].kind if given else DOUBLE
    return [spread(operand, width, kind).value for operand in operands]


def called(name: str, result: ir.Type, values: Sequence[ir.Value]) -> Lanes:
    """A call of an outside function, which is declared at its first use."""
    builder = building.get()
    signature = ir.FunctionType(result, [value.type for value in values])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return Lanes(builder.call(function, values))


def intrinsic(name: str, *operands: Operand) -> Lanes:
    """One of LLVM's functions of floats."""
    values = alike(*operands)
    result = Lanes(values[0])
    name = f"llvm.{name}.{f'v{result.width}' if result.width > 1 else ''}f64"
    return called(name, values[0].type, values)


def where(condition: Lanes, chosen: Operand, otherwise: Operand) -> Lanes:
    values = alike(chosen, otherwise, width=condition.width)
    return Lanes(building.get().select(condition.value, *values))


def at_least(x: Lanes, bound: Operand) -> Lanes:
    """The greater of the two; x if either is NaN."""
    return where(x < bound, bound, x)


def at_most(x: Lanes, bound: Operand) -> Lanes:
    return where(x > bound, bound, x)


def fused(a: Operand, b: Operand, c: Operand) -> Lanes:
    """a·b + c, rounded once."""
    return intrinsic("fma", a, b, c)


def gathered(address: Lanes, index: Lanes) -> Lanes:
    """The float at each index of an array. Both are floats, and whole numbers within range."""
    builder = building.get()
    first = builder.inttoptr(builder.fptosi(address.value, WHOLE), ir.PointerType())
    indices = Lanes(builder.fptosi(index.value, type_of(ir.IntType(32), index.width)))
    if index.width == 1:
        place = builder.gep(first, [indices.value], True, source_etype=DOUBLE)
        return Lanes(builder.load(place, typ=DOUBLE, align=8))
    places = builder.gep(first, [indices.value], True, source_etype=DOUBLE)
    places.type = ir.VectorType(ir.PointerType(), index.width)
    result = type_of(DOUBLE, index.width)
    values = [
        places,
        ir.IntType(32)(8),
        spread(True, index.width, FLAG).value,
        result(ir.Undefined),
    ]
    name = f"llvm.masked.gather.v{index.width}f64.v{index.width}p0"
    return called(name, result, values)


def folded(step: Callable[[Lanes, Lanes], Lanes], count: int, first: Lanes) -> Lanes:
    """`value = step(turn, value)` for each of so many turns, as a loop."""
    builder = building.get()
    before = builder.block
    top = builder.append_basic_block()
    after = builder.append_basic_block()
    builder.branch(top)
    builder.position_at_end(top)
    turn = builder.phi(WHOLE)
    value = builder.phi(first.value.type)
    result = step(Lanes(turn), Lanes(value))
    following = Lanes(turn) + 1
    for choice, start, later in ((turn, WHOLE(0), following), (value, first.value, result)):
        choice.add_incoming(start, before)
        choice.add_incoming(later.value, builder.block)
    builder.cbranch((following < count).value, top, after)
    builder.position_at_end(after)
    return result


def unless(
    is_unusual: Lanes, usual: tuple[Lanes, ...], general: Callable[[], tuple[Lanes, ...]]
) -> tuple[Lanes, ...]:
    """A shortcut. If any lane is unusual, all take `general`, which must agree on the others."""
    builder = building.get()
    shortcut = builder.block
    with builder.if_then(is_unusual.any().value, likely=False):
        results = [spread(found, like.width) for found, like in zip(general(), usual)]
        detour = builder.block
    joined = []
    for like, found in zip(usual, results):
        choice = builder.phi(like.value.type)
        choice.add_incoming(like.value, shortcut)
        choice.add_incoming(found.value, detour)
        joined.append(Lanes(choice))
    return tuple(joined)
