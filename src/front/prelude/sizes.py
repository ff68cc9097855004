"""The functions of `triton` itself that a kernel may call. On constexprs they give constexprs."""

__version__ = "3.9.0"  # As under the drop-in.


def cdiv(x, y):
    return (x + y - 1) // y


def next_power_of_2(n):
    assert isinstance(n, int), (f"a constexpr integer is needed here, not {n}", "declare it `: tl.constexpr`")
    return 1 << (n - 1).bit_length() if n > 0 else 0
