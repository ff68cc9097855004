"""Normalisation of rows: with a gate, or after adding a residual.

With a gate, axis 1 of the grid picks a group of `size` channels. In a backward pass, each program takes every
so many tiles of rows, and leaves its part of the parameters' gradients.
"""

from common import at, read, silu, silu_slope
from scaling import find_scale, invert_scale

import eft
import eft.language as tl

STAGES = tl.constexpr(3)  # Of a backward pass, whose rows would otherwise each wait for memory.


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
    x, z, weight, bias, dy, dx, dz, dweights, dbiases, y, rows, size, eps,
    NORM_FIRST: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Also gives the forward pass's result again, if there is a `y`."""
    part = tl.program_id(0)
    column = tl.arange(0, COLUMNS)[None, :]
    channel, in_group = tl.program_id(1) * size + column, column < size
    scale = read(at(weight, channel), in_group)
    dscale = tl.zeros((ROWS, COLUMNS), tl.float32)
    dshift = tl.zeros((ROWS, COLUMNS), tl.float32)

    for first in tl.range(part * ROWS, rows, tl.num_programs(0) * ROWS, num_stages=STAGES):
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

        out = normal * scale
        if bias is not None:
            out += read(at(bias, channel), in_group)
        if z is not None and NORM_FIRST:
            tl.store(at(dz, row, channel), gradient * out * silu_slope(gate), inside)
            out, gradient = out * silu(gate), gradient * silu(gate)
        if y is not None:
            tl.store(at(y, row, channel), out, inside)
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


@eft.jit
def without_mean(values, inside, size):
    return tl.where(inside, values - tl.sum(values * (1.0 / size), 1, keep_dims=True), 0.0)


@eft.jit
def add_norm_forward(
    x, residual, weight, bias, y, total, normal, factors, rows, size, eps,
    CENTERED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row, channel = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (channel < size)

    values = read(at(x, row, channel), inside)
    if residual is not None:
        values += read(at(residual, row, channel), inside)
    if total is not None:
        tl.store(at(total, row, channel), values, inside)
    if CENTERED:
        values = without_mean(values, inside, size)
    coarse, fine = inverse_rms(values, size, eps)
    values = values * coarse * fine
    if normal is not None:
        tl.store(at(normal, row, channel), values, inside)
        tl.store(at(factors, row), coarse * fine, row < rows)
    values *= read(at(weight, channel), channel < size)
    if bias is not None:
        values += read(at(bias, channel), channel < size)
    tl.store(at(y, row, channel), values, inside)


@eft.jit
def add_norm_backward(
    kept, factors, weight, dy, dtotal, dx, dresidual, dweights, dbiases, rows, size, eps,
    CENTERED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """`kept` is the forward pass's `total`, or if there are `factors` its `normal`."""
    part, channel = tl.program_id(0), tl.arange(0, COLUMNS)[None, :]
    scale = read(at(weight, channel), channel < size)
    dscale = tl.zeros((ROWS, COLUMNS), tl.float32)
    dshift = tl.zeros((ROWS, COLUMNS), tl.float32)

    for first in tl.range(part * ROWS, rows, tl.num_programs(0) * ROWS, num_stages=STAGES):
        row = first + tl.arange(0, ROWS)[:, None]
        inside = (row < rows) & (channel < size)
        normal = read(at(kept, row, channel), inside)
        gradient = read(at(dy, row, channel), inside)
        if factors is None:
            values = without_mean(normal, inside, size) if CENTERED else normal
            coarse, fine = inverse_rms(values, size, eps)
            fine = tl.where(row < rows, fine, 0.0)
            normal = values * coarse * fine
        else:
            coarse, fine = 1.0, read(at(factors, row), row < rows)

        dscale += gradient * normal
        dshift += gradient
        gradient *= scale
        along_normal = tl.sum(gradient * normal, 1, keep_dims=True) / size
        if CENTERED:
            gradient = without_mean(gradient, inside, size)
        gradient = (gradient - normal * along_normal) * fine * coarse
        if dtotal is not None:
            gradient += read(at(dtotal, row, channel), inside)
        tl.store(at(dx, row, channel), gradient, inside)
        if dresidual is not None:
            tl.store(at(dresidual, row, channel), gradient, inside)

    tl.store(at(dweights, part, channel), tl.sum(dscale, 0, keep_dims=True), channel < size)
    if dbiases is not None:
        tl.store(at(dbiases, part, channel), tl.sum(dshift, 0, keep_dims=True), channel < size)
