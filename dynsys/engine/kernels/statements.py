"""Arrays, loops and branches for kernels, to go with the expressions of `lanes`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from llvmlite import ir

from dynsys.engine.arithmetic.lanes import (
    DOUBLE,
    WHOLE,
    Lanes,
    Operand,
    building,
    called,
    spread,
    type_of,
)


@dataclass(frozen=True)
class Array:
    """Memory that is read `width` numbers at a time, in rows that are `stride` numbers apart."""

    address: ir.Value
    width: int = 1
    stride: int = 1

    dtype: ClassVar[type]
    stored: ClassVar[ir.Type]
    kind: ClassVar[ir.Type]  # of what is read

    def rows(self, width: int, stride: int | None = None) -> Self:
        return replace(self, width=width, stride=stride or width)

    def __add__(self, numbers: Operand) -> Self:
        """The same memory, from so many numbers on."""
        offset = spread(numbers, 1, WHOLE).value
        address = building.get().gep(self.address, [offset], True, source_etype=self.stored)
        return replace(self, address=address)

    def __getitem__(self, row: Operand) -> Lanes:
        builder = building.get()
        address = (self + row * self.stride).address
        value = builder.load(address, typ=type_of(self.stored, self.width), align=4)
        return Lanes(value if self.stored == self.kind else builder.sext(value, self.kind))

    def __setitem__(self, row: Operand, value: Operand) -> None:
        builder = building.get()
        stored = spread(value, self.width, self.kind).value
        if self.stored != self.kind:
            narrowed = builder.fptrunc if self.kind == DOUBLE else builder.trunc
            stored = narrowed(stored, self.stored)
        builder.store(stored, (self + row * self.stride).address, align=4)


class Doubles(Array):
    dtype = np.float64
    stored = kind = DOUBLE


class Singles(Array):
    """For writing only."""

    dtype = np.float32
    stored = ir.FloatType()
    kind = DOUBLE


class Indices(Array):
    dtype = np.int32
    stored = ir.IntType(32)
    kind = WHOLE


class Wholes(Array):
    dtype = np.int64
    stored = kind = WHOLE


class Variable:
    """A value that a loop or a branch may change."""

    def __init__(self, first: Lanes) -> None:
        builder = building.get()
        self.like = first
        entry = ir.IRBuilder(builder.function.entry_basic_block)
        entry.position_at_start(entry.block)
        self.address = entry.alloca(first.value.type)
        builder.position_at_end(builder.block)
        self.value = first

    @property
    def value(self) -> Lanes:
        return Lanes(building.get().load(self.address, typ=self.like.value.type))

    @value.setter
    def value(self, new: Operand) -> None:
        building.get().store(spread(new, self.like.width, self.like.kind).value, self.address)


def c_function(name: str, argument: int) -> Lanes:
    """A call of one in the C library that takes an `int` and gives one."""
    c_int = ir.IntType(32)
    return called(name, c_int, [c_int(argument)])


def whole(number: Operand) -> Lanes:
    return spread(number, 1, WHOLE)


def when(condition: Lanes) -> AbstractContextManager[None]:
    """The body runs if the condition holds in any lane."""
    return building.get().if_then(condition.any().value)


class Repetition:
    def __init__(self) -> None:
        builder = building.get()
        self.top = builder.append_basic_block()
        self.after = builder.append_basic_block()

    def go_on_if(self, condition: Lanes) -> None:
        """Leave the loop unless the condition holds in some lane."""
        builder = building.get()
        rest = builder.append_basic_block()
        builder.cbranch(condition.any().value, rest, self.after)
        builder.position_at_end(rest)


@contextmanager
def repeatedly() -> Iterator[Repetition]:
    builder = building.get()
    repetition = Repetition()
    builder.branch(repetition.top)
    builder.position_at_end(repetition.top)
    yield repetition
    builder.branch(repetition.top)
    builder.position_at_end(repetition.after)


@contextmanager
def each(start: Operand, stop: Operand, step: int = 1) -> Iterator[Lanes]:
    """As `for index in range(start, stop, step)`."""
    counter = Variable(whole(start))
    with repeatedly() as repetition:
        index = counter.value
        repetition.go_on_if(index < stop)
        yield index
        counter.value = index + step


def cases(index: Lanes, count: int) -> Iterator[int]:
    """Jump to the code that is written while `index`'s value is the one yielded."""
    builder = building.get()
    impossible = builder.append_basic_block()
    after = builder.append_basic_block()
    switch = builder.switch(index.value, impossible)
    ir.IRBuilder(impossible).unreachable()
    for number in range(count):
        builder.position_at_end(builder.append_basic_block())
        switch.add_case(number, builder.block)
        yield number
        builder.branch(after)
    builder.position_at_end(after)


@dataclass(frozen=True)
class Function:
    """Another kernel, which is given as an argument."""

    address: ir.Value

    def __call__(self, *arguments: Array | Operand) -> None:
        builder = building.get()
        values = [a.address if isinstance(a, Array) else whole(a).value for a in arguments]
        signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(self.address, signature.as_pointer()), values)


def room(count: int) -> Doubles:
    """For so many floats, until the kernel returns."""
    address = Variable(spread(0.0, count)).address
    address.type = ir.PointerType()  # it is read at several widths
    return Doubles(address)


def apart(definition: Callable[..., None], *arguments: Array | Lanes) -> None:
    """Write `definition(*arguments)` as a function of its own, and call it.

    Its constants and its need of registers then leave the caller's code alone.
    """
    caller = building.get()
    values = [a.address if isinstance(a, Array) else a.value for a in arguments]
    signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    function = ir.Function(caller.module, signature, caller.module.get_unique_name("part"))
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    token = building.set(builder)
    try:
        definition(
            *(
                replace(a, address=value) if isinstance(a, Array) else Lanes(value)
                for a, value in zip(arguments, function.args)
            )
        )
    finally:
        building.reset(token)
    builder.ret_void()
    caller.call(function, values)
