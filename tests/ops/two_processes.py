"""Trains layers in two gloo processes, and writes how far each method ends from one process's result."""

import copy

import torch
import torch.distributed as dist
from checking import error
from gloo import WRAPPERS, train, write_errors

from eft.nn import BiMamba2, Mamba2

SIZES = {"d_model": 32, "d_state": 16, "headdim": 16}


def data_parallel(wrap):
    model, u = torch.nn.Sequential(Mamba2(**SIZES), BiMamba2(**SIZES)), torch.randn(4, 20, 32)
    wrapped, before = wrap(copy.deepcopy(model)), model(u).detach()
    train(model, u)
    train(wrapped, u.chunk(2)[dist.get_rank()])
    return error(wrapped(u) - before, model(u) - before)


def share_of(tensor, sections, axis=0):
    return torch.cat([part.chunk(2, axis)[dist.get_rank()] for part in tensor.split(sections, axis)], axis)


def tensor_parallel(by_sequence, wrap=lambda layer: layer):
    whole = Mamba2(**SIZES, ngroups=2)
    part = Mamba2(**SIZES, ngroups=2, process_group=dist.group.WORLD, sequence_parallel=by_sequence)
    sections = {"in_proj": [64, 64, 32, 32, 4], "conv1d": [64, 32, 32]}

    def shares(values):
        return {
            name: share_of(value, sections.get(name.split(".")[0], 64), int(name == "out_proj.weight"))
            for (name, _), value in zip(whole.named_parameters(), values)
        }

    def own_rows(rows):
        return share_of(rows, len(rows)) if by_sequence else rows

    part.load_state_dict(shares(whole.parameters()))
    u, dy = torch.randn(20, 32, requires_grad=True), torch.randn(20, 32)
    given = own_rows(u).detach().requires_grad_()
    y, found_y = whole(u, seqlen=20), wrap(part)(given, seqlen=20)
    du, *gradients = torch.autograd.grad(y, [u, *whole.parameters()], dy)
    found = found_y, *torch.autograd.grad(found_y, [given, *part.parameters()], own_rows(dy))
    return max(map(error, found, [own_rows(y), own_rows(du), *shares(gradients).values()]))


def compile_whole(layer):
    return torch.compile(layer, backend="aot_eager", fullgraph=True)


def find_errors():
    return {
        **{name: data_parallel(wrap) for name, wrap in WRAPPERS.items()},
        "tensor_parallel": tensor_parallel(False),
        "sequence_parallel": tensor_parallel(True),
        "compiled": max(tensor_parallel(by_sequence, compile_whole) for by_sequence in (False, True)),
    }


if __name__ == "__main__":
    write_errors(find_errors)
