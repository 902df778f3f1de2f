"""Sizes that vary within a `ShapeRange`. They become kernel arguments, and the others literals.

Whatever else shapes a kernel's source must not follow their present value: a choice that is about
speed looks at `usual`, and one that is about being right allows for any value.
"""

import math

from armlite.backend import Varying


def varies(*sizes: int) -> bool:
    return Varying in map(type, sizes)


def usual(size: int) -> int:
    return size.opt if isinstance(size, Varying) else size


def same(a: int, b: int) -> bool:
    """Equal, at this shape and at any other."""
    difference = a - b
    return difference == 0 and not varies(difference)


def divides(divisor: int, size: int) -> bool:
    return same(size % divisor, 0)


def argument(size: int) -> int:
    """`size` as an argument, so that kernels which differ in it alone are built once."""
    return size if varies(size) else Varying(size)


def power_of_two(size: int) -> int:
    """The least that holds the usual size."""
    return 1 << (usual(size) - 1).bit_length()


def common_power(most: int, *sizes: int) -> int:
    """The largest power of two, up to `most`, that divides all the sizes at every shape."""
    return 1 if varies(*sizes) else math.gcd(most, *sizes)
