"""Bitonic sorting. In each step an element meets the one whose index differs from its own in a single bit."""

import ir
import tl


def _goes_before(a, b):
    """NaN counts as the largest number, which makes the order total: no element is lost or repeated."""
    return (a < b) | ((a == a) & (b != b)) if a.dtype.is_floating() else a < b


def _merge(x, dim, length, descending):
    """Sorts each bitonic run of `length` elements. `descending` may differ from run to run."""
    positions = tl._positions(x.shape, dim)
    distance = length // 2
    while distance:
        partner = tl.gather(x, tl.broadcast_to(positions ^ distance, x.shape), dim)
        wants_larger = ((positions & distance) != 0) ^ descending
        x = tl.where(tl.where(wants_larger, _goes_before(x, partner), _goes_before(partner, x)), partner, x)
        distance //= 2
    return x


def bitonic_merge(x, dim=None, descending=False):
    dim = ir.axis(-1 if dim is None else dim, len(x.shape))
    return _merge(ir.number(x, "tl.bitonic_merge"), dim, x.shape[dim], descending != 0)


def sort(x, dim=None, descending=False):
    x = ir.number(x, "tl.sort")
    dim = ir.axis(-1 if dim is None else dim, len(x.shape))
    length = 2
    while length <= x.shape[dim]:
        x = _merge(x, dim, length, ((tl._positions(x.shape, dim) & length) != 0) ^ (descending != 0))
        length *= 2
    return x


def topk(x, k, dim=None, descending=True):
    dim = ir.axis(-1 if dim is None else dim, len(x.shape))
    assert k <= x.shape[dim], f"tl.topk cannot take {k} elements from {x.shape[dim]}"
    shape = x.shape[:dim] + (k,) + x.shape[dim + 1 :]
    return tl.gather(sort(x, dim, descending), tl.broadcast_to(tl._positions(shape, dim), shape), dim)
