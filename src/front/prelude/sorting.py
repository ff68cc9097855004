"""Bitonic sorting. In each step an element meets the one whose index differs from its own in certain bits."""

import ir
import tl


def _goes_before(a, b):
    """NaN counts as the largest number, which makes the order total: no element is lost or repeated."""
    return (a < b) | ((a == a) & (b != b)) if a.dtype.is_floating() else a < b


def _exchange(x, dim, pattern, descending):
    """Puts in order each pair whose indices differ by `pattern`. An element with no partner stays."""
    extent = x.shape[dim]
    positions = tl._positions(x.shape, dim)
    partners = positions ^ pattern
    if extent & (extent - 1):
        partners = tl.where(partners < extent, partners, positions)
    partner = tl.gather(x, tl.broadcast_to(partners, x.shape), dim)
    wants_larger = (partners < positions) ^ (descending != 0)
    return tl.where(tl.where(wants_larger, _goes_before(x, partner), _goes_before(partner, x)), partner, x)


def _merge(x, dim, length, descending):
    """Sorts each bitonic run of `length` elements."""
    while length > 1:
        length //= 2
        x = _exchange(x, dim, length, descending)
    return x


def bitonic_merge(x, dim=None, descending=False):
    dim = ir.axis(-1 if dim is None else dim, len(x.shape))
    extent = x.shape[dim]
    if extent & (extent - 1):
        return sort(x, dim, descending)
    return _merge(ir.number(x, "tl.bitonic_merge"), dim, extent, descending)


def sort(x, dim=None, descending=False):
    """Two sorted runs first meet mirrored, so every step sorts the same way, and any extent will do."""
    x = ir.number(x, "tl.sort")
    dim = ir.axis(-1 if dim is None else dim, len(x.shape))
    length = 1
    while length < x.shape[dim]:
        x = _merge(_exchange(x, dim, 2 * length - 1, descending), dim, length, descending)
        length *= 2
    return x


def topk(x, k, dim=None, descending=True):
    dim = ir.axis(-1 if dim is None else dim, len(x.shape))
    assert k <= x.shape[dim], f"tl.topk cannot take {k} elements from {x.shape[dim]}"
    shape = x.shape[:dim] + (k,) + x.shape[dim + 1 :]
    return tl.gather(sort(x, dim, descending), tl.broadcast_to(tl._positions(shape, dim), shape), dim)
