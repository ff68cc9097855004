"""Compares an operator, and all its gradients, with a reference in float64."""

import torch

TOLERANCES = {torch.float32: 1e-4, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def error(found, expected):
    """Relative, in the L2 norm."""
    assert found.shape == expected.shape
    found, expected = found.detach().double().cpu(), expected.detach().double().cpu()
    return ((found - expected).norm() / expected.norm().clamp_min(1e-30)).item()


def is_float(value):
    return torch.is_tensor(value) and value.is_floating_point()


def as_tuple(outputs):
    return (outputs,) if torch.is_tensor(outputs) else tuple(outputs)


def compare(function, reference, **arguments):
    """The tolerance is that of the narrowest dtype among the arguments."""
    floats = {name: value.detach().requires_grad_() for name, value in arguments.items() if is_float(value)}
    doubles = {name: value.detach().double().requires_grad_() for name, value in floats.items()}
    tolerance = max(TOLERANCES[value.dtype] for value in floats.values())
    found = as_tuple(function(**{**arguments, **floats}))
    expected = as_tuple(reference(**{**arguments, **doubles}))
    assert len(found) == len(expected)
    errors = {f"output {index}": error(a, b) for index, (a, b) in enumerate(zip(found, expected))}

    weights = [torch.randn_like(output) for output in found]
    gradients = torch.autograd.grad(found, list(floats.values()), weights)
    wanted = torch.autograd.grad(
        expected, list(doubles.values()), [weight.double() for weight in weights], materialize_grads=True
    )
    errors.update({f"d{name}": error(a, b) for name, a, b in zip(floats, gradients, wanted)})
    assert all(value <= tolerance for value in errors.values()), errors


def misaligned(tensor):
    """The same values, one element into a wider buffer whose other elements are NaN."""
    buffer = tensor.new_full((*tensor.shape[:-1], tensor.shape[-1] + 3), float("nan"))
    return buffer[..., 1:-2].copy_(tensor)
