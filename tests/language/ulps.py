"""Arguments for mathematical functions, and how near their results must be."""

import numpy as np
from numpy import float32, int32, int64

from .harness import random

EDGES = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 1e-40, 1e30, -1e30, np.inf, -np.inf, np.nan]


def samples(dtype, low, high, seed=0):
    """Edge cases, numbers between `low` and `high`, and numbers of every size."""
    inside = np.random.default_rng(seed).uniform(low, high, 368)
    anywhere = random(128, int32 if dtype is float32 else int64, seed).view(dtype)
    return np.concatenate([dtype(EDGES), dtype(inside), anywhere])


def dense_samples(low, high):
    """As `samples`, and enough of them to meet the worst cases of a GPU's own approximations."""
    return np.concatenate([samples(float32, low, high, seed) for seed in range(16)])


def assert_ulps(actual, exact, ulps, floor=0.0):
    """Errors in results smaller than `floor` are measured against it."""
    expected = exact.astype(actual.dtype)
    unit = np.spacing(np.maximum(abs(expected), np.asarray(floor, actual.dtype)))
    is_near = np.isfinite(expected) & (abs(actual - exact) <= ulps * unit)
    np.testing.assert_array_equal(actual[~is_near], expected[~is_near])
