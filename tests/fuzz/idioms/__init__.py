"""Kernels of the kinds that people write, each in many spellings.

Most passes that are there for speed wait for long loops, large tiles or a certain nest, which statements
drawn at random almost never make. These kernels start from such a form, and vary all that a pass might take
for granted. Their arithmetic is exact, like that of the others.
"""

from ..program import Program
from . import attention, products, rows


def generate(seed):
    """The finished program, with its statements in `body`."""
    p = Program(seed)
    p.may_stray = p.chance(0.25)
    p.weighted({rows.write: 4, products.write: 3, attention.write: 3})(p)
    p.body = p.scopes.pop().statements
    return p
