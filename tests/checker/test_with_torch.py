"""The checker on torch's views, under the autotuner, and in CUDA graphs."""

import pytest

import eft
import eft.language as tl
from eft.runtime.errors import KernelFault

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("checked")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
places = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def count_up(x, BLOCK: tl.constexpr):
    pointers = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(pointers, tl.load(pointers) + 1)


@places
def test_a_kernel_that_ignores_strides_is_caught_on_a_slice(place):
    x, kernel = torch.zeros(8, 16, device=place), eft.jit(count_up)
    kernel[(8,)](x.T, 16)
    with pytest.raises(KernelFault, match=r"offset 8 of 'x', which has shape \(8, 8\) and strides \(16, 1\)"):
        kernel[(4,)](x[:, :8], 16)
    assert (x == 1).all()


@places
def test_tuning_checks_every_config(place, monkeypatch):
    """The two contests have different configs, so that the second does not recall the first's winner."""
    monkeypatch.setenv("EFT_AUTOTUNE", "full")

    def launch(x, sizes):
        configs = [eft.Config({"BLOCK": size}) for size in sizes]
        eft.autotune(configs, [])(eft.jit(count_up))[lambda meta: (eft.cdiv(len(x), meta["BLOCK"]),)](x)
        return x

    assert (launch(torch.zeros(128, device=place), (16, 64)) == 1).all()
    with pytest.raises(KernelFault, match=r"index \[32\] reads offset 96"):
        launch(torch.zeros(96, device=place), (32, 64))


@needs_gpu
def test_a_capture_is_vouched_for_by_an_earlier_launch_or_else_warned_of(recwarn):
    x, kernel, graph = torch.zeros(64, device="cuda"), eft.jit(count_up), torch.cuda.CUDAGraph()
    kernel[(4,)](x, 16)
    with torch.cuda.graph(graph):
        kernel[(4,)](x, 16)
        assert not recwarn
        kernel[(2,)](x, 16)
    assert "captured in a CUDA graph" in str(recwarn.pop(RuntimeWarning).message)
    graph.replay()
    assert x.tolist() == [3] * 32 + [2] * 32


@places
def test_a_tensor_of_many_axes_is_held_to_its_storage(place):
    x, kernel = torch.zeros([2] * 9, device=place), eft.jit(count_up)
    kernel[(32,)](x, 16)
    with pytest.raises(KernelFault, match="offset 512 of 'x'"):
        kernel[(33,)](x, 16)
