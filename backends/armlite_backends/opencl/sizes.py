"""Sizes that change from run to run. They become kernel arguments, and the others literals.

Such a size is a `Size`, or a `Varying` where another backend in use needs whole numbers. Comparing
a `Size` ties the compiled network to the answer, so nothing here does. A choice that is about speed
looks at `usual`, and one that is about being right allows for any value.
"""

from collections.abc import Sequence

from armlite.backend import Size, Varying


def varies(*sizes: int) -> bool:
    return not {Size, Varying}.isdisjoint(map(type, sizes))


def is_symbolic(*sizes: int) -> bool:
    """Whether one has no value until a run gives it one."""
    return Size in map(type, sizes)


def usual(size: int) -> int:
    return size.opt if isinstance(size, Size | Varying) else size


def same(a: int, b: int) -> bool:
    """Equal, at this shape and at any other."""
    difference = a - b
    return not varies(difference) and difference == 0


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def divides(divisor: int, size: int) -> bool:
    return same(size % divisor, 0)


def exceeds(size: int, limit: int) -> int:
    """1 in the runs in which it does, and 0 in the others."""
    return 1 - 1 // (1 + size // (limit + 1))


def argument(size: int) -> int:
    """`size` as an argument, so that kernels which differ in it alone are built once."""
    return size if varies(size) else Varying(size)


def for_launch(size: int) -> int:
    """Without the mark of a `Varying`. A `Size` stays, for each run to work out."""
    return size if isinstance(size, Size) else int(size)


def power_of_two(size: int) -> int:
    """The least that holds the usual size."""
    return 1 << (max(usual(size), 1) - 1).bit_length()


def common_power(most: int, *sizes: int) -> int:
    """The largest power of two, up to `most`, that divides all the sizes at every shape."""
    while most > 1 and not all(divides(most, size) for size in sizes):
        most //= 2
    return most
