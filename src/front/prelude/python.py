"""Those of Python's builtins that can be written in the language."""

import tl


def _is_run_time(a, b):
    return isinstance(a, tl.tensor) or isinstance(b, tl.tensor)


def min(first, *rest, propagate_nan=None):
    if not rest:
        first, rest = first[0], first[1:]
    for each in rest:
        if _is_run_time(first, each):
            first = tl.minimum(first, each, propagate_nan)
        elif each < first:
            first = each
    return first


def max(first, *rest, propagate_nan=None):
    if not rest:
        first, rest = first[0], first[1:]
    for each in rest:
        if _is_run_time(first, each):
            first = tl.maximum(first, each, propagate_nan)
        elif each > first:
            first = each
    return first


def abs(x):
    if isinstance(x, tl.tensor):
        return tl.abs(x)
    return -x if x < 0 else x + 0  # The sum makes 0.0 of -0.0, and 1 of True.


def bool(x):
    return x != 0 if isinstance(x, tl.tensor) else not not x


def sum(items, start=0):
    for item in tuple(items):
        start = start + item
    return start


def all(items):
    outcome = True
    for item in tuple(items):
        outcome = outcome and bool(item)
    return outcome


def any(items):
    outcome = False
    for item in tuple(items):
        outcome = outcome or bool(item)
    return outcome


def zip(*sequences):
    count = min([len(sequence) for sequence in sequences])
    return [[tuple(sequence)[i] for sequence in sequences] for i in range(count)]


def enumerate(items, start=0):
    return zip(range(start, start + len(items)), items)


def reversed(items):
    return tuple(items)[::-1]


def print(*values):
    if values and isinstance(values[0], str):
        tl.device_print(*values)
    else:
        tl.device_print("", *values)
