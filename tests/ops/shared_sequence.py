"""Shares a sequence among gloo processes, and writes how far each case ends from one process's result."""

import copy
import functools

import torch
import torch.distributed as dist
from checking import error
from gloo import WRAPPERS, train, write_errors
from torch.utils.checkpoint import checkpoint

from eft.nn import BiMamba2, Mamba2

SIZES = {"d_model": 32, "d_state": 16, "headdim": 16, "dt_max": 0.02}
LENGTH = 90
# Some are empty, or shorter than a convolution's reach.
SHARES = {
    2: [[23, 67], [0, 90], [89, 1]],
    3: [[70, 1, 19], [2, 88, 0], [45, 0, 45]],
    4: [[20, 1, 1, 68], [0, 2, 0, 88], [11, 34, 25, 20]],
}


def make_pair(kind, **options):
    whole = kind(**SIZES, **options)
    for parameter in whole.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    part = kind(**SIZES, **options, context_group=dist.group.WORLD)
    part.load_state_dict(whole.state_dict())
    return whole, part


def own(tokens, lengths):
    return tokens.split(lengths, 1)[dist.get_rank()]


def compare(whole, part, **marks):
    u, dy = torch.randn(2, LENGTH, 32, requires_grad=True), torch.randn(2, LENGTH, 32)
    y = whole(u, **marks)
    du, *gradients = torch.autograd.grad(y, [u, *whole.parameters()], dy)
    errors = []
    for lengths in SHARES[dist.get_world_size()]:
        given = own(u, lengths).detach().requires_grad_()
        found_y = part(given, **{name: own(mark, lengths) for name, mark in marks.items()})
        found_du, *found = torch.autograd.grad(found_y, [given, *part.parameters()], own(dy, lengths))
        for gradient in found:
            dist.all_reduce(gradient)
        errors += map(error, [found_y, found_du, *found], [own(y, lengths), own(du, lengths), *gradients])
    return torch.tensor(errors).max().item()


def packed_indices():
    """Sequences begin inside shares and at their edges, and an index comes back after a change."""
    rows = [([0, 1, 0, 2], [20, 1, 49, 20]), ([3, -1, 4, 5], [2, 21, 22, 45])]
    return torch.stack([torch.tensor(names).repeat_interleave(torch.tensor(sizes)) for names, sizes in rows])


def nan_stays_in_its_sequence():
    whole, part = make_pair(BiMamba2)
    u, seq_idx = torch.randn(2, LENGTH, 32), packed_indices()
    u[0, 10] = u[1, 30] = u[:, 80] = torch.nan
    expected = whole(u, seq_idx).isnan()
    return sum(
        (part(own(u, lengths), own(seq_idx, lengths)).isnan() != own(expected, lengths)).sum().item()
        for lengths in SHARES[dist.get_world_size()]
    )


def with_hooked_convolution(kind):
    layers = make_pair(kind)
    for layer in layers:
        layer.conv1d.register_forward_hook(lambda module, inputs, output: 2 * output)
    return compare(*layers)


def checkpointed():
    whole, part = make_pair(Mamba2)
    part.forward = functools.partial(checkpoint, part.forward, use_reentrant=False)
    return compare(whole, part)


def compiled():
    whole, part = make_pair(BiMamba2)
    return compare(whole, torch.compile(part, backend="aot_eager", dynamic=False), seq_idx=packed_indices())


def wrapped_in(wrap):
    """A wrapper averages the gradients, so each process weights its loss by its share of the tokens."""
    whole, part = (torch.nn.Sequential(*layers) for layers in zip(make_pair(Mamba2), make_pair(BiMamba2)))
    u, lengths, part = torch.randn(2, LENGTH, 32), SHARES[dist.get_world_size()][0], wrap(part)
    before = copy.deepcopy(whole)(u).detach()
    train(whole, u)
    train(part, own(u, lengths), dist.get_world_size() * lengths[dist.get_rank()] / LENGTH)
    return error(part(own(u, lengths)) - own(before, lengths), own(whole(u) - before, lengths))


def find_errors():
    unusual = {"ngroups": 2, "d_ssm": 32, "D_has_hdim": True, "rmsnorm": False, "dt_limit": (0.002, 0.01)}
    mask = torch.arange(LENGTH) < torch.tensor([[21], [88]])
    errors = {
        "mamba2": compare(*make_pair(Mamba2)),
        "mamba2_unusual": compare(*make_pair(Mamba2, **unusual, d_conv=1), seq_idx=packed_indices()),
        "mamba2_packed": compare(*make_pair(Mamba2), seq_idx=packed_indices()),
        "mamba2_hooked": with_hooked_convolution(Mamba2),
        "bimamba2": compare(*make_pair(BiMamba2)),
        "bimamba2_padded": compare(*make_pair(BiMamba2, learnable_init_states=True), attention_mask=mask),
        "bimamba2_packed": compare(*make_pair(BiMamba2), seq_idx=packed_indices()),
        "bimamba2_hooked": with_hooked_convolution(BiMamba2),
        "nan": nan_stays_in_its_sequence(),
        "checkpointed": checkpointed(),
        **{name: wrapped_in(wrap) for name, wrap in WRAPPERS.items()},
    }
    if dist.get_world_size() == 2:
        errors["compiled"] = compiled()
    return errors


if __name__ == "__main__":
    write_errors(find_errors)
