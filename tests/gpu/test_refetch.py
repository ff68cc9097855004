"""Tiles that a crowded loop reads from the copy which a dot left in shared memory."""

import re

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, hoppers_ptx

parametrize = pytest.mark.parametrize

TRIPS = 3


@eft.jit
def weigh_products(keys, xs, weights, out, trips, M: tl.constexpr, N: tl.constexpr):
    m, n, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, 16)
    key = tl.load(keys + m[:, None] * N + n[None, :])
    corner = tl.dot(tl.load(weights + k[:, None] * N + n[None, :]), key.T)
    sums, weighted = tl.zeros((M, N), tl.float32), tl.zeros((M, N), tl.float32)
    for trip in range(trips):
        x = tl.load(xs + trip * M * 16 + m[:, None] * 16 + k[None, :])
        product = tl.dot(x, tl.load(weights + (trip * 16 + k[:, None]) * N + n[None, :]))
        sums += product
        weighted += product * key
    tl.store(out + m[:, None] * N + n[None, :], sums * tl.sum(corner, 0)[:, None] + weighted * key)


def run(memory, dtype, m, n, warps):
    key, xs, weights = memory.small((m, n)), memory.small((TRIPS, m, 16)), memory.small((TRIPS, 16, n))
    out = memory.empty((m, n))
    inputs = [memory.put(each, dtype) for each in (key, xs, weights)]
    weigh_products[(1,)](*inputs, out, TRIPS, m, n, num_warps=warps)
    sums = np.sum(xs @ weights, 0)
    assert_equal(memory.get(out), sums * (weights[0] @ key.T).sum(0)[:, None] + sums * key * key)


@parametrize("dtype", [tl.float16, tl.bfloat16])
@parametrize("m, n, warps", [(64, 64, 4), (64, 128, 4), (128, 128, 8), (128, 64, 4), (32, 128, 2)])
def test_a_tile_is_the_same_in_every_trip(memory, dtype, m, n, warps):
    run(memory, dtype, m, n, warps)


@parametrize("n, is_fetched", [(32, False), (128, True)])
def test_only_a_crowded_loop_fetches(memory, launched, n, is_fetched):
    run(memory, tl.float16, 64, n, 4)
    if ptx := hoppers_ptx(memory, launched):
        (loop,) = (
            body for _, body in re.findall(r"^(L\d+):(.*)bra.uni \1;", ptx, re.S | re.M) if "wgmma" in body
        )
        assert ("ldmatrix" in loop) == is_fetched
