"""Keeps the operands of products within fp16's range.

Inputs and results that fit fp16 say nothing of what lies between them: B . C may pass 65504 where dt is
small, and dt x may be subnormal where B is large. So a tile that was computed is divided by a power of two,
which is exact, before it is rounded, and the product is multiplied by the same in fp32. Other dtypes have
fp32's range, so their scale is None and costs nothing.
"""

import eft
import eft.language as tl

# Of fp32.
FRACTION_BITS = tl.constexpr(23)
BIAS = tl.constexpr(127)
# A peak in [2^14, 2^15) cannot round up to infinity, and leaves the most room below it.
FP16_PEAK = tl.constexpr(14)


@eft.jit
def find_scale(peak, EXPONENT: tl.constexpr):
    """The power of two that divides `peak` into [2^EXPONENT, 2^(EXPONENT + 1)). It and its inverse are
    normal numbers, even for a peak of 0, infinity or NaN."""
    biased = (peak.to(tl.int32, bitcast=True) >> FRACTION_BITS) & 0xFF
    biased = tl.minimum(tl.maximum(biased - EXPONENT, 1), 2 * BIAS - 1)
    return (biased << FRACTION_BITS).to(tl.float32, bitcast=True)


@eft.jit
def invert_scale(scale):
    """Exactly, which a GPU's division does not promise."""
    return ((2 * BIAS << FRACTION_BITS) - scale.to(tl.int32, bitcast=True)).to(tl.float32, bitcast=True)


@eft.jit
def normalize(tile, DTYPE: tl.constexpr, AXIS: tl.constexpr):
    """Gives a tile that is safe to round to DTYPE, and the scale that restores it. The scale is shared along
    AXIS, which a product will sum over, or by the whole tile if that is None."""
    if DTYPE == tl.float16 and tile.dtype != tl.float16:
        tile = tile.to(tl.float32)
        scale = find_scale(tl.max(tl.abs(tile), AXIS, keep_dims=AXIS is not None), FP16_PEAK)
        return tile * invert_scale(scale), scale
    else:
        return tile, None


@eft.jit
def narrow(tile, DTYPE: tl.constexpr, AXIS: tl.constexpr):
    """The same, rounded."""
    tile, scale = normalize(tile, DTYPE, AXIS)
    return tile.to(DTYPE), scale


@eft.jit
def restore(tile, *scales):
    for scale in scales:
        if scale is not None:
            tile *= scale
    return tile


@eft.jit
def split(tile):
    high = tile.to(tl.bfloat16)
    return high, (tile - high).to(tl.bfloat16)


@eft.jit
def product(left, right, total, PRECISION: tl.constexpr):
    """A dot. If it is "split", each fp32 operand is the sum of two in bf16, which keep 17 of its bits."""
    if PRECISION == "split":
        (left_high, left_low), (right_high, right_low) = split(left), split(right)
        total = tl.dot(left_high, right_low, tl.dot(left_low, right_high, total))
        return tl.dot(left_high, right_high, total)
    else:
        return tl.dot(left, right, total, PRECISION)


@eft.jit
def add_product(total, left, right, scale, PRECISION: tl.constexpr):
    """total + scale * (left @ right)."""
    if scale is None:
        return product(left, right, total, PRECISION)
    else:
        return total + product(left, right, None, PRECISION) * scale
