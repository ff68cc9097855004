"""Generated kernels, whose outputs must be equal on every device, with no tolerance.

The generator tracks bounds that keep every access inside its tensor, and every float a whole number that its
dtype holds. No order of summing can then change a result. Zeros must have the same sign too, unless they came
through a sum, a dot, a minimum or maximum, a variable that a loop or branch carries, or memory that the
kernel wrote. Beside a huge storage, an address that wraps either passes a bit operation first or reads a
tensor whose elements are all equal. A kernel whose code would be very long is drawn again, so that none takes
long to assemble.
"""
