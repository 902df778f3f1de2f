"""One-layer cases for the float operators that a backend may take whole."""

import math
from collections.abc import Iterator

from armlite import ops
from armlite.graph.tensor import Shape
from armlite.testing.case import Case, Values, constant, single


def _norms_and_gelu() -> Iterator[Case]:
    for norm in (ops.LayerNorm, ops.RmsNorm):
        yield single("affine", norm(), (2, 3, 37), constant(37), constant(37))
        yield single("far-from-zero", norm(epsilon=1e-3), Values((5, 141), low=5, high=6))
        yield single("computed-scale", norm(), (19,), (19,))
    x = Values((2, 5, 7), low=-7, high=7, special=(0.0, 1e-20, 30.0, -100.0))
    yield single("erf", ops.Gelu(), x)
    yield single("tanh", ops.Gelu(kind="tanh"), x)


def _attention() -> Iterator[Case]:
    q, k, v = (2, 6, 5, 8), (2, 2, 7, 8), (2, 2, 7, 3)
    plain = ops.Attention(scale=0.35)
    yield single("grouped", plain, q, k, v)
    yield single("no-batch", plain, (3, 19, 5), (3, 19, 5), (3, 19, 5))
    yield single("additive", plain, q, k, v, Values((2, 1, 1, 7), special=(-math.inf,) * 9))
    yield single("boolean", plain, q, k, v, Values((5, 7), "bool", high=0.5))
    filled = ops.Attention(scale=0.35, hidden_score=-1e4)
    yield single("hidden-score", filled, q, k, v, Values((6, 5, 1), "bool"))
    causal = ops.Attention(scale=0.35, causal=True)
    yield single("causal", causal, q, k, v)
    yield single("one-query", causal, (1, 4, 1, 16), (1, 1, 67, 16), (1, 1, 67, 16))
    yield single("more-queries-than-keys", causal, (2, 6, 9, 8), k, v)
    yield single("window", ops.Attention(scale=1, causal=True, window=3, softcap=2), q, k, v)
    sliding, cache = ops.Attention(scale=0.5, causal=True, window=100), (1, 2, 150, 36)
    yield single("many-blocks", sliding, (1, 4, 29, 36), cache, cache, (4, 29, 150))
    yield single("deep", plain, (2, 3, 70), (1, 9, 70), (1, 9, 133))


def _rotary() -> Iterator[Case]:
    x = (2, 3, 5, 12)
    yield single("halves", ops.RotaryEmbedding(), x, (5, 6), (5, 6))
    yield single("by-element", ops.RotaryEmbedding(), x, *[constant(2, 1, 5, 12)] * 2)
    yield single("interleaved", ops.RotaryEmbedding(interleaved=True), x, (5, 6), (5, 6))
    yield single("partial", ops.RotaryEmbedding(width=8), x, (3, 1, 4), (3, 1, 4))
    yield single(
        "partial-interleaved", ops.RotaryEmbedding(interleaved=True, width=4), x, (4,), (4,)
    )


def _lstm() -> Iterator[Case]:
    operands = (3, 2, 7), constant(20, 7), constant(20, 5), constant(20), (2, 5), (2, 5)
    yield single("forward", ops.Lstm(), *operands)
    yield single("reverse-clipped", ops.Lstm(reverse=True, cell_clip=0.5), *operands)


def _packed() -> Iterator[Case]:
    def case(label: str, op: ops.PackedFullyConnected, x: Shape, outputs: int, full: bool) -> Case:
        blocks = outputs, math.ceil(x[-1] / op.block_size)
        weights = constant(outputs, math.ceil(x[-1] * op.bits / 8), dtype="uint8", low=0, high=255)
        scales = constant(*blocks, low=-(2.0**-op.bits), high=2.0**-op.bits)
        zeros = constant(*(blocks if full else ()), dtype="uint8", low=0, high=2**op.bits - 1)
        return single(label, op, x, weights, scales, zeros, *[constant(outputs)] * full)

    four, eight = (ops.PackedFullyConnected(bits=bits, block_size=32) for bits in (4, 8))
    yield case("4-bits", four, (2, 3, 64), 19, True)
    yield case("4-bits-ragged", four, (3, 77), 5, False)
    yield case("4-bits-large-vector", four, (141,), 130, True)
    yield case("4-bits-many-rows", four, (71, 300), 37, True)
    yield case("8-bits-ragged", eight, (3, 77), 5, True)
    yield case(
        "8-bits-by-channel", ops.PackedFullyConnected(bits=8, block_size=141), (2, 141), 130, False
    )


def whole_cases() -> Iterator[Case]:
    for cases in (_norms_and_gelu, _attention, _rotary, _lstm, _packed):
        yield from cases()
