"""Random numbers: Philox 4x32 (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3", 2011), keyed and
counted so that a seed and an offset give the same bits as under Triton."""

import math

import angles
import ir
import numerics
import tl

N_ROUNDS_DEFAULT = 10


def philox_impl(c0, c1, c2, c3, k0, k1, n_rounds=N_ROUNDS_DEFAULT):
    if c0.dtype.primitive_bitwidth == 32:
        multipliers, key_steps = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
    else:
        multipliers = (0xD2E7470EE14C6C93, 0xCA5A826395121157)
        key_steps = (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)
    # One 64-bit product would give both words in fewer instructions, but may be slower: time dropout first.
    for _ in tl.static_range(n_rounds):
        c0, c1, c2, c3 = (
            ir.apply("mul_high", c2, multipliers[1]) ^ c1 ^ k0,
            c2 * multipliers[1],
            ir.apply("mul_high", c0, multipliers[0]) ^ c3 ^ k1,
            c0 * multipliers[0],
        )
        k0, k1 = k0 + key_steps[0], k1 + key_steps[1]
    return c0, c1, c2, c3


def philox(seed, c0, c1, c2, c3, n_rounds=N_ROUNDS_DEFAULT):
    seed = tl._integers(seed, "a seed").to(tl.uint64)
    wide = tl._integers(c0, "a counter").dtype.primitive_bitwidth == 64
    word = tl.uint64 if wide else tl.uint32
    key = (seed, tl.zeros_like(seed)) if wide else (seed.to(word), (seed >> 32).to(word))
    return philox_impl(*[tl.cast(each, word) for each in (c0, c1, c2, c3)], *key, n_rounds)


def randint4x(seed, offset, n_rounds=N_ROUNDS_DEFAULT):
    offset = tl._integers(offset, "a random number's offset")
    low = offset.to(tl.uint32)
    zero = tl.zeros_like(low)
    high = (offset >> 32).to(tl.uint32) if offset.dtype.primitive_bitwidth == 64 else zero
    return philox(seed, low, high, zero, zero, n_rounds)


def randint(seed, offset, n_rounds=N_ROUNDS_DEFAULT):
    return randint4x(seed, offset, n_rounds)[0]


def uint_to_uniform_float(x):
    """The scale is the largest that keeps every result below 1 in fp32."""
    wide = x.dtype.primitive_bitwidth == 64
    x = x.to(tl.int64 if wide else tl.int32, bitcast=True)
    return tl.where(x < 0, ~x, x) * (1.0842020432385337e-19 if wide else 4.6566127342e-10)


def rand(seed, offset, n_rounds=N_ROUNDS_DEFAULT):
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


def rand4x(seed, offsets, n_rounds=N_ROUNDS_DEFAULT):
    return [uint_to_uniform_float(word) for word in randint4x(seed, offsets, n_rounds)]


def pair_uniform_to_normal(u1, u2):
    """The Box-Muller transform."""
    radius = tl.sqrt(-2.0 * tl.log(tl.maximum(u1, 1.0e-7)))
    quadrant, r = numerics.pick(u2, angles.few_quarter_turns, angles.quarter_turns)(math.tau * u2)
    cosine, sine = angles.sine_in_quadrant(quadrant + 1, r), angles.sine_in_quadrant(quadrant, r)
    return radius * cosine, radius * sine


def randn(seed, offset, n_rounds=N_ROUNDS_DEFAULT):
    return pair_uniform_to_normal(*rand4x(seed, offset, n_rounds)[:2])[0]


def randn4x(seed, offset, n_rounds=N_ROUNDS_DEFAULT):
    uniform = rand4x(seed, offset, n_rounds)
    return pair_uniform_to_normal(*uniform[:2]) + pair_uniform_to_normal(*uniform[2:])
