"""Real factors as the multipliers and shifts of `Rescale`."""

import numpy as np
from numpy.typing import ArrayLike

from armlite.errors import require
from armlite.graph.tensor import Array


def fixed_point(factor: ArrayLike) -> tuple[Array, Array]:
    """The multiplier and shift for which `factor` is `multiplier * 2 ** (shift - 31)`."""
    fraction, shift = np.frexp(np.asarray(factor, np.float64))
    require(np.isfinite(fraction).all(), "the ratio of its scales is not finite")
    multiplier = np.trunc(fraction * 2**31 + np.copysign(0.5, fraction))
    carry = multiplier == 2**31
    multiplier, shift = np.where(carry, 2**30, multiplier), shift + carry
    return np.where(shift < -31, 0, multiplier), np.where(shift < -31, 0, shift)


def just_above(factor: Array) -> tuple[Array, Array]:
    """`Rescale` rounds a half upwards. A hair more than `factor` rounds it away from zero."""
    multiplier, shift = fixed_point(factor)
    return np.minimum(multiplier + (np.ldexp(multiplier, shift - 31) <= factor), 2**31 - 1), shift


def divided(factor: float, count: int) -> tuple[int, int]:
    """For `factor / count`. LiteRT divides after it has rounded, and that shows in the bits."""
    multiplier, shift = map(int, fixed_point(factor))
    room = min(count.bit_length() - 1, 31 + shift)
    return (multiplier << room) // int(count), shift - room
