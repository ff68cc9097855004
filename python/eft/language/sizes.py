"""Arithmetic on sizes, which works on the host and on a kernel's constexprs alike."""


def cdiv(x: int, y: int) -> int:
    """x / y, rounded up."""
    return (x + y - 1) // y


def next_power_of_2(n: int) -> int:
    """The least power of two that is at least n, and 0 for 0."""
    return 1 << (int(n) - 1).bit_length() if n > 0 else 0


cdiv.__eft_library__ = "triton.cdiv"  # type: ignore[attr-defined]
next_power_of_2.__eft_library__ = "triton.next_power_of_2"  # type: ignore[attr-defined]
