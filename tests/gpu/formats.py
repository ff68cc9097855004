"""The language's number formats on the host. Floats of every width are held as float64."""

import numpy as np

import eft.language as tl

SIGNED = [tl.int8, tl.int16, tl.int32, tl.int64]
UNSIGNED = [tl.uint8, tl.uint16, tl.uint32, tl.uint64]
INTEGERS = SIGNED + UNSIGNED
FLOATS = [tl.float16, tl.bfloat16, tl.float32, tl.float64]
FP8 = [tl.float8e5, tl.float8e4nv, tl.float8e4b15]
# One type for each size of register and of access.
WIDTHS = [tl.int8, tl.float16, tl.float32, tl.int64]

# Fraction bits, the exponent of the least normal number, and the largest finite number.
_FLOATS = {
    "fp8e5": (2, -14, 57344.0),
    "fp8e4nv": (3, -6, 448.0),
    "fp8e4b15": (3, -14, 1.75),
    "fp16": (10, -14, 65504.0),
    "bf16": (7, -126, (2 - 2.0**-7) * 2.0**127),
    "fp32": (23, -126, float(np.finfo(np.float32).max)),
    "fp64": (52, -1022, float(np.finfo(np.float64).max)),
}
_STORAGE = {
    "int1": "?",
    "fp8e5": "u1",
    "fp8e4nv": "u1",
    "fp8e4b15": "u1",
    "fp16": "f2",
    "bf16": "u2",
    "fp32": "f4",
    "fp64": "f8",
}


def storage(dtype):
    return np.dtype(_STORAGE.get(str(dtype), str(dtype)))


def epsilon(dtype):
    return 2.0 ** -_FLOATS[str(dtype)][0]


def rounded(values, dtype, rounding=np.rint):
    """The nearest numbers of `dtype`. fp8 saturates, and integers wrap."""
    if not dtype.is_floating():
        return np.asarray(values).astype(storage(dtype))
    fraction_bits, least_exponent, largest = _FLOATS[str(dtype)]
    with np.errstate(all="ignore"):
        values = np.asarray(values, np.float64)
        unit = np.maximum(np.frexp(values)[1] - 1, least_exponent) - fraction_bits
        values = np.ldexp(rounding(np.ldexp(values, -unit)), unit)
        return np.where(
            abs(values) > largest, np.copysign(largest if dtype in FP8 else np.inf, values), values
        )


def decode(stored, dtype):
    if not dtype.is_floating():
        return stored
    if dtype == tl.bfloat16:
        stored = (stored.astype(np.uint32) << 16).view(np.float32)
    elif dtype == tl.float8e5:
        stored = (stored.astype(np.uint16) << 8).view(np.float16)
    elif dtype in FP8:
        scale = np.float64(256 if dtype == tl.float8e4nv else 1)
        magnitude = ((stored & 0x7F).astype(np.uint16) << 7).view(np.float16) * scale
        stored = np.where(stored & 0x7F == 0x7F, np.nan, np.where(stored & 0x80, -magnitude, magnitude))
    with np.errstate(invalid="ignore"):
        return stored.astype(np.float64)


def encode(values, dtype):
    values = rounded(values, dtype)
    if dtype == tl.bfloat16:
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    if dtype in FP8:
        magnitudes = decode(np.arange(128, dtype=np.uint8), dtype)
        codes = np.minimum(np.searchsorted(magnitudes, abs(values)), 127)
        return (np.where(np.isnan(values), 127, codes) | np.signbit(values) << 7).astype(np.uint8)
    return values.astype(storage(dtype))
