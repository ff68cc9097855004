"""The functions that mathematics.py times, and where it draws their arguments from."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """In `arguments`, x is drawn from `low` to `high`, y from 1/2 to 3, and n from the integers 2 to 4."""

    function: str
    low: float
    high: float
    arguments: str
    bits: int

    def __str__(self) -> str:
        return f"{self.function}({self.arguments})-fp{self.bits}:{self.low:g}..{self.high:g}"


def cases(
    functions: str, low: float, high: float, arguments: str = "x", widths: tuple[int, ...] = (32, 64)
) -> list[Case]:
    return [Case(function, low, high, arguments, bits) for function in functions.split() for bits in widths]


CASES = [
    *cases("exp exp2 exp10 expm1 sin cos tan sinpi cospi atan sinh cosh tanh asinh cbrt rcbrt", -8, 8),
    *cases("erf erfc erfcx normcdf j0 j1 cyl_bessel_i0 cyl_bessel_i1", -8, 8),
    *cases("round nearbyint logb ilogb llrint llround rcp_rn rcp_rz", -8, 8),
    *cases("log log2 log10 log1p sqrt rsqrt sqrt_rn sqrt_rz acosh y0 y1 lgamma tgamma", 1, 12),
    *cases("rsqrt_rn", 1, 12, widths=(32,)),
    *cases("asin acos atanh erfinv", -0.99999, 0.99999),
    *cases("erfcinv normcdfinv", 1e-6, 0.99999),
    *cases("hypot rhypot atan2 fmod remainder fdim nextafter add_rz mul_ru div_rn div_rz", -8, 8, "x,y"),
    *cases("pow", 0.1, 8, "x,y"),
    *cases("pow ldexp", -8, 8, "x,n"),
    *cases("norm3d", -8, 8, "x,y,x"),
    *cases("jn yn", 1, 12, "n,x"),
    # A warp runs each form that any of its elements needs, so these mix a function's forms in other ways.
    *cases("j0", -20, 20),
    *cases("y0", 0.1, 20),
    *cases("j0 y0", 20, 200),
    *cases("lgamma tgamma", -3, 3),
    *cases("tgamma", 0.1, 12),
    *cases("tgamma", -30, 30),
    *cases("cyl_bessel_i0", -15, 15),
    *cases("cyl_bessel_i0", 0, 60),
    *cases("erfcinv", 0, 1e-8),
    *cases("sin", 0, 1.001e5),
    *cases("sin", 0, 1.3e5),
]
