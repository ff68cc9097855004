"""Inline PTX, against NumPy and the definitions in the PTX manual."""

import numpy as np
import pytest
from numpy import float16, float32, int8, uint8, uint32

import eft

from .harness import check, random

parametrize = pytest.mark.parametrize

SOFTPLUS = """{
    .reg .pred large;  // Beyond 20 the answer is the argument.
    setp.ge.f32 large, $1, 20.;
    mul.f32 $0, $1, 0f3FB8AA3B;
    ex2.approx.ftz.f32 $0, $0;
    add.f32 $0, $0, 1.0;
    lg2.approx.ftz.f32 $0, $0;
    @!large mul.f32 $0, $0, 0.6931471805599453;
    @large mov.f32 $0, $1;
}"""


@parametrize(
    "text, reference",
    [
        ("sin.approx.f32 $0, $1;", np.sin),
        ("tanh.approx.f32 $0, $1;", np.tanh),
        ("{ .reg .b32 t; and.b32 t, $1, 0x7fffffff; sqrt.rn.f32 $0, t; }", lambda x: np.sqrt(abs(x))),
        ("{ .reg .s32 n; cvt.rni.s32.f32 n, $1; cvt.rn.f32.s32 $0, n; }", np.rint),
        (SOFTPLUS, lambda x: np.logaddexp(x, 0)),
    ],
    ids=["sin", "tanh", "bits", "convert", "softplus"],
)
def test_inline_ptx(device, text, reference):
    x = float32([-3, -1.5, -0.1, 0, 0.7, 2.5, 3, 200 if text is SOFTPLUS else 1])
    code = f"tl.inline_asm_elementwise({text!r}, '=f,f', [x], tl.float32, True, 1)"
    check(device, code, reference(x), 1e-5, 1e-6, x=x)


def assembly(text, arguments, dtype, pack=1):
    return f"tl.inline_asm_elementwise({text!r}, '', [{arguments}], {dtype}, True, {pack})"


def permute_bytes(a, b, c):
    picks = [(c >> 4 * i & 8, (b << 32 | a) >> 8 * (c >> 4 * i & 7) & 255) for i in range(4)]
    return sum((255 * (byte >> 7) if signs else byte) << 8 * i for i, (signs, byte) in enumerate(picks))


def signed(bits, width=32):
    return bits - (bits >> width - 1 << width)


@parametrize(
    "text, reference",
    [
        ("prmt.b32 $0, $1, $2, $3;", permute_bytes),
        ("lop3.b32 $0, $1, $2, $3, 0xea;", lambda a, b, c: a & b | c),
        ("lop3.b32 $0, $1, $2, $3, 0b00011110;", lambda a, b, c: a ^ (b | c)),
        ("shf.l.wrap.b32 $0, $1, $2, $3;", lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
        ("shf.r.clamp.b32 $0, $1, $2, $3;", lambda a, b, c: (b << 32 | a) >> min(c, 32)),
        ("bfe.u32 $0, $1, 28, 8;", lambda a, b, c: a >> 28),
        ("bfe.s32 $0, $1, 4, 4;", lambda a, b, c: signed(a >> 4 & 15, 4)),
        ("mad.lo.s32 $0, $1, $2, $3;", lambda a, b, c: a * b + c),
        (
            "{.reg .b64 w; mul.wide.s32 w, $1, $2; mov.b64 {_, $0}, w;}",
            lambda a, b, c: signed(a) * signed(b) >> 32,
        ),
        ("{.reg .b16 l, h; mov.b32 {l, h}, $1; mov.b32 $0, {h, l};}", lambda a, b, c: a << 16 | a >> 16),
        ("cvt.s8.s32 $0, $1;", lambda a, b, c: signed(a & 255, 8)),
    ],
)
def test_bit_instructions(device, text, reference):
    a, b, c = (random(16, uint32, seed) for seed in range(3))
    c[:3] = 0, 5, 32
    expected = uint32([reference(*map(int, row)) % 2**32 for row in zip(a, b, c)])
    check(device, assembly(text, "a, b, c", "tl.uint32"), expected, a=a, b=b, c=c)


@parametrize("shape", [(4, 8), (2,), (12,), ()])
def test_packed_elements_share_registers(device, shape):
    text = "{.reg .b8 t<4>; mov.b32 {t0, t1, t2, t3}, $5; not.b32 $4, $5;"
    text += "".join(f"cvt.rn.f32.s8 ${i}, t{i}; add.f32 ${i}, ${i}, ${6 + i};" for i in range(4)) + "}"
    a, b = random(shape, int8), random(shape)
    code = assembly(text, "a, b", "(tl.float32, tl.int8)", pack=4)
    check(device, f"{code}[0]", a + b, a=a, b=b)
    check(device, f"{code}[1]", ~a, a=a, b=b)


def test_pairs_of_halves(device):
    a, b = random(16, float16), random(16, float16, 1)
    check(device, assembly("sub.f16x2 $0, $1, $2;", "a, b", "tl.float16", 2), a - b, a=a, b=b)
    x = random(16)
    text = "cvt.rn.relu.f16x2.f32 $0, $2, $1;"
    check(device, assembly(text, "x", "tl.float16", 2), np.maximum(x, 0).astype(float16), x=x)


def test_small_floats_round_to_even_and_saturate(device):
    x = float32([0.25, 0.26, 0.75, -1.25, 1.75, 2.5, 3.5, -5, 5.1, 900, 0, 1, 1.5, -2, 17, 19])
    there_and_back = "cvt.rn.satfinite.{0}x2.f32 t, $2, $1; cvt.rn.f16x2.{0}x2 $0, t;".format
    e2m1 = float16([0, 0.5, 1, -1, 2, 2, 4, -4, 6, 6, 0, 1, 1.5, -2, 6, 6])
    e4m3 = float16([0.25, 0.25, 0.75, -1.25, 1.75, 2.5, 3.5, -5, 5, 448, 0, 1, 1.5, -2, 16, 20])
    check(device, assembly(there_and_back("e2m1"), "x", "tl.float16", 2), e2m1, x=x)
    check(device, assembly(there_and_back("e4m3"), "x", "tl.float16", 2), e4m3, x=x)


def test_exponents_of_block_scales(device):
    x, expected = float32([1, 1.01, 0.3, 0, np.inf, np.nan]), uint8([127, 128, 126, 0, 254, 255])
    check(device, assembly("cvt.rp.satfinite.ue8m0x2.f32 $0, 0.0, $1;", "x", "tl.uint8"), expected, x=x)


def test_extremes_of_magnitudes(device):
    a, b, expected = float32([-3, 1, -1, np.nan]), float32([2, -4, -2, 1]), float32([-3, -4, 2, np.nan])
    check(device, assembly("max.NaN.xorsign.abs.f32 $0, $1, $2;", "a, b", "tl.float32"), expected, a=a, b=b)


def test_rounding_to_tf32(device):
    x, expected = float32([1 + 2**-11, -1 - 2**-12]), float32([1 + 2**-10, -1])
    check(device, assembly("cvt.rna.tf32.f32 $0, $1;", "x", "tl.float32"), expected, x=x)


def test_prefetching_changes_nothing(device):
    text, x = "setp.ne.b32 p, $2, 0; @p prefetch.global.L2 [$1]; add.s32 $0, $2, 1;", np.int32([0, 5])
    check(device, assembly(text, "x_ptr + x, x", "tl.int32"), x + 1, x=x)


def test_loads_and_stores_obey_their_guard(device):
    text = "setp.lt.u32 p, $2, 3; @p ld.global.u8 t, [$1 + 4]; @p st.global.u8 [$1], t;"
    code = f"""
        i = tl.arange(0, 4)
        tl.inline_asm_elementwise({text!r}, "", [x_ptr + i, i], tl.int32, False, 1)
        tl.load(x_ptr + i)
    """
    check(device, code, uint8([4, 5, 6, 3]), x=np.arange(7, dtype=uint8))


@eft.jit
def sums_and_differences(a0, a1, b0, b1):
    return a0 + b0, a1 + b1, a0 - b0, a1 - b1


def test_map_elementwise_takes_packs_too(device):
    a, b = random((2, 4)), random(4, seed=1)
    code = "tl.map_elementwise(both, a, b, pack=2)[1]"
    check(device, code, a - b, scope={"both": sums_and_differences}, a=a, b=b)


EDGES = float32([0, 1e-40, -1e-40, 0.5, -3e38, np.inf, -np.inf, np.nan])
IS_SUBNORMAL = np.array([0, 1, 1, 0, 0, 0, 0, 0], bool)


@parametrize(
    "test, expected",
    [
        ("finite", np.isfinite(EDGES)),
        ("infinite", np.isinf(EDGES)),
        ("number", ~np.isnan(EDGES)),
        ("notanumber", np.isnan(EDGES)),
        ("normal", np.isfinite(EDGES) & ~IS_SUBNORMAL),  # PTX counts zero as normal.
        ("subnormal", IS_SUBNORMAL),
    ],
)
def test_classes_of_floats(device, test, expected):
    text = f"{{ .reg .pred q; testp.{test}.f32 q, $1; selp.u32 $0, 1, 0, q; }}"
    code = f"tl.inline_asm_elementwise({text!r}, '=r,f', [x], tl.uint32, True, 1)"
    check(device, code, expected.astype(uint32), x=EDGES)


def test_a_saturating_conversion_takes_nan_to_zero(device):
    code = "tl.inline_asm_elementwise('cvt.sat.f32.f32 $0, $1;', '=f,f', [x], tl.float32, True, 1)"
    check(device, code, float32([0, 0.25, 1, 0]), x=float32([-2, 0.25, 7, np.nan]))


def test_ordered_loads_and_stores(device):
    text = "st.release.gpu.global.b32 [$1], $2; ld.acquire.sys.global.b32 $0, [$1];"
    inputs = "[x_ptr + tl.arange(0, 4), x + 1]"
    code = f"tl.inline_asm_elementwise({text!r}, '=r,l,r', {inputs}, tl.uint32, False, 1)"
    check(device, code, uint32([1, 2, 3, 4]), x=uint32([0, 1, 2, 3]))
