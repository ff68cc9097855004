"""What torch's FlopCounterMode counts for each operator.

As for torch's own, only products count, a multiply-add is two, and a causal mask saves nothing. A scan is
counted as its recurrence, whatever the kernels' chunks add to that. Each formula takes shapes for tensors.
"""

from __future__ import annotations

from math import prod
from types import ModuleType, SimpleNamespace
from typing import Any, Callable

import torch

from ..dropin.watching import Watcher

Formula = Callable[[Any], int]


def _matmul(given: Any) -> int:
    return int(2 * prod(given.a) * given.b[-1])


def _attention(given: Any) -> int:
    keys = given.k[2]
    return int(4 * prod(given.q) * keys)


def _convolution(given: Any) -> int:
    width = given.weight[1]
    return int(2 * prod(given.x) * width)


def _recurrence(inputs: int, state_size: int, is_bidirectional: bool = False) -> int:
    """Each input is added to a row of the state, and that row gives one output."""
    directions = 2 if is_bidirectional else 1
    return 4 * inputs * state_size * directions


def _chunk_scan(given: Any) -> int:
    return _recurrence(prod(given.x), given.B[-1], given.is_bidirectional)


def _state_update(given: Any) -> int:
    return _recurrence(prod(given.x), given.state[-1])


def _selective_scan(given: Any) -> int:
    return _recurrence(prod(given.u), given.A[-1])


def _projection(given: Any) -> int:
    return 0 if given.out_weight is None else int(2 * prod(given.zxbcdt[:2]) * prod(given.out_weight))


def _mixer(given: Any) -> int:
    tokens, inner = prod(given.zxbcdt[:2]), given.A[0] * given.head_size
    state_size = (given.conv_weight[0] - inner) // (2 * given.groups)
    convolution = int(2 * tokens * prod(given.conv_weight))
    return convolution + _recurrence(tokens * inner, state_size, given.is_bidirectional) + _projection(given)


def _mixer_backward(given: Any) -> int:
    return 2 * _mixer(given) - (0 if given.trains_out_weight else _projection(given))


def _mixer_step(given: Any) -> int:
    weights = prod(given.in_weight) + prod(given.conv_weight) + prod(given.out_weight)
    return int(2 * given.u[0] * weights) + _recurrence(prod(given.state[:3]), given.state[3])


def _backward(forward: Formula) -> Formula:
    """Each product has a gradient for both of its operands."""
    return lambda given: 2 * forward(given)


_FORMULAS: dict[str, Formula] = {
    "matmul": _matmul,
    "attention": _attention,
    "attention_backward": lambda given: _attention(given) * 5 // 2,  # It makes the scores again.
    "conv1d": _convolution,
    "conv1d_backward": _backward(_convolution),
    "conv1d_backward_into": _backward(_convolution),
    "conv1d_update": _convolution,
    "conv1d_draft": _convolution,
    "chunk_scan": _chunk_scan,
    "chunk_scan_backward": _backward(_chunk_scan),
    "chunk_scan_saving": _chunk_scan,
    "chunk_scan_saving_backward": _backward(_chunk_scan),
    "selective_scan": _selective_scan,
    "selective_scan_backward": _backward(_selective_scan),
    "selective_resume": _selective_scan,
    "selective_resume_backward": _backward(_selective_scan),
    "state_update": _state_update,
    "state_draft": _state_update,
    "scan_states": lambda given: _recurrence(prod(given.x), given.B[-1]) // 2,  # It gives no outputs.
    "mixer_step": _mixer_step,
    "mixer": _mixer,
    "mixer_backward": _mixer_backward,
}


def _by_position(operator: Any, formula: Formula) -> Callable[..., int]:
    names = [argument.name for argument in operator.default._schema.arguments]
    return lambda *shapes, **_: formula(SimpleNamespace(**dict(zip(names, shapes))))


def _register(flop_counter: ModuleType) -> None:
    if not hasattr(flop_counter, "register_flop_formula"):  # Before torch 2.2.
        return
    for name, formula in _FORMULAS.items():
        operator = getattr(torch.ops.eft, name)
        flop_counter.register_flop_formula(operator)(_by_position(operator, formula))


def teach_flop_counter() -> None:
    """Importing the counter would import Triton, and so rule out a later `eft.install()`."""
    Watcher("torch.utils.flop_counter".__eq__, _register).start()
