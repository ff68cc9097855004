"""Gated RMS normalisation. Axis 1 of the grid picks a group of `size` channels."""

from common import at, read, silu, silu_slope
from scaling import find_scale, invert_scale

import eft
import eft.language as tl


@eft.jit
def inverse_rms(values, size, eps):
    """As two factors. The first, a power of two, keeps the squares within fp32's range."""
    peak = tl.maximum(tl.max(tl.abs(values), 1, keep_dims=True), tl.sqrt(tl.abs(eps)))
    coarse = invert_scale(find_scale(peak, 0))
    values *= coarse
    return coarse, tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / size + eps * coarse * coarse)


@eft.jit
def norm_forward(
    x, z, weight, bias, y, rows, size, eps,
    NORM_FIRST: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    channel, in_group = tl.program_id(1) * size + column, column < size
    inside = (row < rows) & in_group

    values = read(at(x, row, channel), inside)
    if z is not None and not NORM_FIRST:
        values *= silu(read(at(z, row, channel), inside))
    coarse, fine = inverse_rms(values, size, eps)
    values = values * coarse * fine * read(at(weight, channel), in_group)
    if bias is not None:
        values += read(at(bias, channel), in_group)
    if z is not None and NORM_FIRST:
        values *= silu(read(at(z, row, channel), inside))
    tl.store(at(y, row, channel), values, inside)


@eft.jit
def norm_backward(
    x, z, weight, bias, dy, dx, dz, dweights, dbiases, rows, size, eps,
    NORM_FIRST: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each program takes every so many tiles of rows, and leaves its part of the parameters' gradients."""
    part = tl.program_id(0)
    column = tl.arange(0, COLUMNS)[None, :]
    channel, in_group = tl.program_id(1) * size + column, column < size
    scale = read(at(weight, channel), in_group)
    dscale = tl.zeros((ROWS, COLUMNS), tl.float32)
    dshift = tl.zeros((ROWS, COLUMNS), tl.float32)

    for first in range(part * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        inside = (row < rows) & in_group
        given = read(at(x, row, channel), inside)
        gradient = read(at(dy, row, channel), inside)
        values = given
        if z is not None:
            gate = read(at(z, row, channel), inside)
            if not NORM_FIRST:
                values = given * silu(gate)
        coarse, fine = inverse_rms(values, size, eps)
        # With eps = 0, a row past the end would otherwise put NaN into the sums.
        fine = tl.where(row < rows, fine, 0.0)
        normal = values * coarse * fine

        if z is not None and NORM_FIRST:
            ungated = normal * scale
            if bias is not None:
                ungated += read(at(bias, channel), in_group)
            tl.store(at(dz, row, channel), gradient * ungated * silu_slope(gate), inside)
            gradient *= silu(gate)
        dscale += gradient * normal
        dshift += gradient
        gradient *= scale
        gradient -= normal * (tl.sum(gradient * normal, 1, keep_dims=True) / size)
        gradient *= fine
        slope = coarse
        if z is not None and not NORM_FIRST:
            tl.store(at(dz, row, channel), gradient * (given * silu_slope(gate) * coarse), inside)
            slope = silu(gate) * coarse
        tl.store(at(dx, row, channel), gradient * slope, inside)

    tl.store(at(dweights, part, channel), tl.sum(dscale, 0, keep_dims=True), in_group)
    if bias is not None:
        tl.store(at(dbiases, part, channel), tl.sum(dshift, 0, keep_dims=True), in_group)
