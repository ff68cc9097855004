"""torch's tensors as arguments."""

from pathlib import Path

import pytest

import eft
import eft.language as tl
from eft.runtime.errors import KernelFault

from .kernels import blocks, double, fresh, increment

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    return request.param


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.uint8], ids=str)
def test_a_tensor_is_used_in_place(place, dtype):
    @eft.jit
    def widen(x, out):
        tl.store(out + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)).to(tl.float32))

    out = torch.nn.Parameter(torch.zeros(6, device=place))
    widen[(1,)](torch.arange(8.0, device=place).to(dtype)[3:], out[1:])
    assert out.tolist() == [0, 3, 4, 5, 6, 0]


def test_an_access_past_the_storage_is_a_fault():
    with pytest.raises(KernelFault, match="kernels.py"):
        double[(1,)](torch.zeros(8), torch.zeros(32), 9)


class Derived(torch.Tensor):
    """Is read by its Python methods, where a plain tensor is read by torch's C interface."""


@pytest.mark.parametrize("kind", [torch.Tensor, Derived])
def test_a_view_is_held_to_its_storage_at_every_launch(kind):
    for size in 8, 24, 12:
        view, out = torch.arange(size, dtype=torch.float64)[5:6].as_subclass(kind), torch.zeros(32)
        double[(1,)](view, out, size - 5)
        assert out[: size - 5].tolist() == list(range(10, 2 * size, 2))
        with pytest.raises(KernelFault):
            double[(1,)](view, out, size - 4)


def test_a_reinterpreted_view_may_reach_into_its_storage():
    x, out = torch.tensor([0, 0, -1, 2], dtype=torch.int8), torch.zeros(2)
    increment[(1,)](eft.reinterpret(x[2:3], tl.uint8), 2, 2)
    double[(1,)](x[2:3], out, 2)
    assert out.tolist() == [0, 6]


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


def resized(x, size, start):
    view = x[start:]
    x.untyped_storage().resize_(size)
    return view


def derived_and_shrunk(x):
    view = x.as_subclass(Derived)
    x.untyped_storage().resize_(16)
    return view


HOLLOW = {
    "fake": lambda x: torch._subclasses.FakeTensorMode().from_tensor(x),
    "fake view": lambda x: torch._subclasses.FakeTensorMode().from_tensor(x)[4:],
    "meta": lambda x: x.to("meta"),
    "functional": lambda x: torch._to_functional_tensor(x[4:]),
    "wrapper": Wrapper,
    "batched": lambda x: torch._C._functorch._add_batch_dim(x.view(2, 8), 0, 1),
    "sparse": lambda x: x.to_sparse(),
    "zero": lambda x: torch._efficientzerotensor(16, device=x.device),
    "negated": lambda x: torch.complex(x, x).conj().imag,
    "negated and derived": lambda x: x.as_subclass(Derived)._neg_view(),
    "freed": lambda x: resized(x, 0, 0),
    "freed view": lambda x: resized(x, 0, 4),
    "shrunk": lambda x: resized(x, 60, 4),
    "shrunk and derived": derived_and_shrunk,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", HOLLOW)
def test_a_tensor_whose_memory_lacks_its_elements_is_refused(place, kind):
    out = torch.zeros(8, device=place)
    double[(1,)](out, out, 1)  # From here on, plain tensors of this dtype are read through the C interface.
    hollow = HOLLOW[kind](torch.ones(16, device=place))
    for argument in hollow, eft.reinterpret(hollow, tl.int32):
        with pytest.raises(ValueError, match="'x'.*(memory|neither on the CPU|shrunk)"):
            double[(1,)](argument, out, 1)


def test_a_conjugate_cannot_be_reinterpreted():
    with pytest.raises(ValueError, match="conjugation"):
        double[(1,)](
            eft.reinterpret(torch.ones(4, dtype=torch.complex64).conj(), tl.float32), torch.ones(8), 8
        )


def test_a_wrapper_may_name_the_memory_of_another_tensor():
    inner = torch.ones(8)

    class Forwarding(Wrapper):
        def data_ptr(self):
            return inner.data_ptr()

    increment[(1,)](Forwarding(inner), 8, 8)
    assert inner.tolist() == [2] * 8


def test_an_empty_tensor_has_no_element_to_reach():
    @eft.jit
    def far(x, count):
        tl.store(x + 100_000, 1.0, count > 0)

    far[(1,)](torch.empty(0), 0)
    with pytest.raises(KernelFault):
        far[(1,)](torch.empty(0), 2)


def test_numpys_view_of_a_tensor_may_reach_into_its_storage():
    out = torch.zeros(6)
    double[(1,)](torch.arange(8.0)[2:3].numpy(), out, 6)
    assert out.tolist() == [4, 6, 8, 10, 12, 14]


def test_a_dtype_stands_in_for_a_tensor_in_warmup():
    assert "*bf16" in fresh(double).warmup(torch.bfloat16, torch.float32, 8, grid=(1,)).asm["ir"]


def test_tuning_restores_a_strided_tensor(place, monkeypatch, tmp_path):
    monkeypatch.setenv("EFT_AUTOTUNE", "full")
    monkeypatch.setenv("EFT_CACHE_DIR", str(tmp_path))
    kernel = eft.autotune([eft.Config({"BLOCK": 4}), eft.Config({"BLOCK": 8})], [])(fresh(increment))
    x = torch.zeros(4, 6, device=place)
    kernel[blocks](x[1:].t(), 18)
    assert x.sum(1).tolist() == [0, 6, 6, 6] and list(kernel.cache) == [("torch.float32",)]


@pytest.mark.filterwarnings("ignore")
def test_traced_sizes_are_numbers(place):
    @eft.autotune([eft.Config({"BLOCK": 4}), eft.Config({"BLOCK": 8})], ["count"])
    @eft.heuristics({"IS_EVEN": lambda arguments: arguments["x"].shape[0] % 2 == 0})
    @eft.jit
    def fill(x, count, SCALE: tl.constexpr, IS_EVEN: tl.constexpr, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + offsets, min(count, 100) * SCALE + IS_EVEN, offsets < count)

    def model(x):
        assert isinstance(x.shape[0], torch.Tensor)
        fill[(eft.cdiv(x.shape[0], 4),)](x, x.shape[0], SCALE=x.shape[0])
        return x + 0

    x = torch.zeros(6, device=place)
    torch.jit.trace(model, x, check_trace=False)
    assert x.tolist() == [37] * 6 and list(fill.cache) == [(6, "torch.float32")]


def test_any_other_tensor_used_as_a_number_is_named():
    @eft.jit
    def clip(out, length):
        tl.store(out, min(8, length - tl.program_id(0)))

    with pytest.raises(eft.CompilationError, match="(?s)hint:.*length"):
        clip[(1,)](torch.zeros(1), torch.tensor(5))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
def test_launches_follow_the_current_stream_into_a_graph():
    kernel = eft.autotune([eft.Config({"BLOCK": 32}), eft.Config({"BLOCK": 64})], [])(fresh(increment))
    x, graph = torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel[blocks](x, 100)
    for _ in range(3):
        graph.replay()
    assert x.tolist() == [3] * 100


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
def test_a_million_launches_grow_memory_by_nothing():
    kernel = eft.autotune([eft.Config({"BLOCK": 32}), eft.Config({"BLOCK": 64})], [])(fresh(increment))
    x = torch.zeros(100, device="cuda")

    def resident_pages_after(launches):
        for _ in range(launches):
            kernel[blocks](x, 100)
        torch.cuda.synchronize()
        return int(Path("/proc/self/statm").read_text().split()[1])

    before = resident_pages_after(50_000)
    assert resident_pages_after(1_000_000) - before < 16  # A byte for each launch would be 244.
    assert x.tolist() == [1_050_000] * 100
