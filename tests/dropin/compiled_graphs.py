"""Functions under torch.compile, each compared with eager. The arguments are a device, then checks."""

import sys

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from doubling import double, double_kernel
from torch._dynamo.utils import counters
from torch._inductor import metrics
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close

import eft

PLACE = sys.argv[1]


def random(*shape, **options):
    return torch.randn(*shape, device=PLACE, **options)


def agrees(function, *inputs, tolerance=1e-4, **options):
    """Returns the code that Inductor wrote."""
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, **options)
    found, code = run_and_get_code(compiled, *inputs)
    expected = function(*inputs)
    assert_close(found, expected, atol=tolerance, rtol=tolerance)
    if leaves := [each for each in inputs if each.requires_grad]:
        weights = torch.randn_like(expected)
        gradients = [torch.autograd.grad(result, leaves, weights) for result in (found, expected)]
        assert_close(*gradients, atol=10 * tolerance, rtol=10 * tolerance)
    return "".join(code)


def block(x, weight):
    return F.gelu(F.layer_norm(x, weight.shape, weight)).softmax(-1).cumsum(-1)


def training():
    assert "@triton.jit" in agrees(
        block, random(37, 100, requires_grad=True), random(100, requires_grad=True)
    )


def reductions():
    def reduce(x):
        return x.argmax(-1), x.sort(-1)[0], x.var(0), x.amin(), (x > 3).any(1), x.logcumsumexp(1)

    assert "@triton.jit" in agrees(reduce, random(130, 70))
    assert "@triton.jit" in agrees(
        lambda x: (x * 3).sigmoid().sum(1), random(9, 4100).bfloat16(), tolerance=2e-2
    )


def dynamic_shapes():
    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    counters.clear()
    for rows, columns in (5, 48), (17, 33), (64, 61):
        x, weight = random(rows, columns), random(columns)
        assert_close(compiled(x, weight), block(x, weight))
    assert counters["stats"]["unique_graphs"] == 1


@triton.jit
def accumulate_kernel(x, total, count, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.atomic_add(total + at, tl.load(x + at, at < count), at < count)


@torch.library.triton_op("tests::double", mutates_args=())
def double_operator(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    torch.library.wrap_triton(double_kernel)[(2,)](x, y, 100, BLOCK=64)
    return y


tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 64)], key=["count"])(double_kernel)
sized = triton.heuristics({"BLOCK": lambda given: triton.next_power_of_2(given["count"])})(accumulate_kernel)


def users_kernels():
    def launch(x):
        with torch.cuda.device(x.device.index):
            y = double(x + 1, torch.empty_like(x))
        z = torch.empty_like(x)
        tuned[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](y, z, 100)
        sized[(1,)](x, z, 100)
        return double_operator(z) * x

    x = random(100)
    assert_close(launch(x), 2 * (4 * (x + 1) + x) * x)
    for backend in "eager", "aot_eager", "inductor":
        agrees(launch, x, backend=backend)


def tuning():
    """Compiled first, so that the tuner has not run. A trial that leaves a trace adds x once too often."""
    warps = [triton.Config({}, num_warps=count) for count in (2, 4)]
    blocks = [triton.Config({"BLOCK": size}) for size in (128, 256)]
    hooked = [triton.Config({"BLOCK": 128}, pre_hook=lambda given: given["total"].fill_(5))]
    x = random(100)
    for kernel, start in [
        (triton.autotune(blocks, key=["count"])(accumulate_kernel), 1),
        (triton.autotune(warps, key=["count"], restore_value=["total"])(sized), 1),
        (triton.autotune(hooked, key=["count"])(accumulate_kernel), 5),
    ]:

        def accumulate(x, kernel=kernel):
            total = torch.ones_like(x)
            kernel[(1,)](x, total, 100)
            return 2 * total

        torch.compiler.reset()
        assert_close(torch.compile(accumulate)(x), 2 * (x + start))


SCALE, BOUNDS = 0.5, (-1, float("inf"))


def make_adder(STEP):
    @triton.jit
    def add(x):
        return x + STEP

    return add


def make_kernel(helper, WIDE):
    @triton.jit
    def kernel(x, y):
        at = tl.arange(0, eft.next_power_of_2(100))
        value = helper(tl.load(x + at, at < 100).to(WIDE)) * SCALE
        tl.store(y + at, tl.clamp(value, *BOUNDS), at < 100)

    return kernel


def closures():
    """The second kernel has the first one's text, so torch's caches must go by their constants too."""
    for step in 1, 2.5:
        kernel = make_kernel(make_adder(step), tl.float64)

        def launch(x, kernel=kernel):
            y = torch.empty_like(x)
            kernel[(1,)](x, y)
            return y + 1

        agrees(launch, random(100))


def clashing_names():
    first, second = make_adder(1), make_adder(2)

    @triton.jit
    def kernel(x):
        tl.store(x, second(first(tl.load(x))))

    with pytest.raises(Exception, match="'STEP' means one thing in add and another elsewhere in kernel"):
        torch.compile(lambda x: kernel[(1,)](x))(random(1))


def writes():
    from eft.dropin.torch_kernels import find_written

    arguments = {"x": random(4), "total": random(4), "count": 4, "BLOCK": 4}
    assert find_written(accumulate_kernel, arguments) == ["total"]


def bad_index():
    """Last in its process: on a GPU a failed assertion ends the context, as with Triton."""
    compiled = torch.compile(lambda x, at: x[at] + 1)
    x = random(10)
    assert_close(compiled(x, torch.tensor([3, -1], device=PLACE)), x[[3, 9]] + 1)
    try:
        compiled(x, torch.tensor([3, 10], device=PLACE)).cpu()
    except (RuntimeError, AssertionError):
        return
    raise AssertionError("an index past the end went unnoticed")


def cache_hits():
    x, weight = random(8, 20), random(20)
    assert_close(torch.compile(block)(x, weight), block(x, weight))
    print(counters["inductor"]["fxgraph_cache_hit"], metrics.generated_kernel_count > 0)


def cuda_graphs():
    compiled = torch.compile(block, mode="reduce-overhead")
    weight = random(100)
    for _ in range(4):
        x = random(37, 100)
        assert_close(compiled(x, weight), block(x, weight))
    assert not counters["inductor"]["cudagraph_skips"]


def tuned_products():
    options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
    a, b = random(200, 136).half(), random(136, 72).half()
    assert "tl.dot" in agrees(lambda a, b: (a @ b).relu(), a, b, tolerance=2e-2, options=options)


def flex_attention():
    from torch.nn.attention.flex_attention import create_block_mask
    from torch.nn.attention.flex_attention import flex_attention as attend

    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 384, 384, device=PLACE)
    inputs = [random(2, 4, 384, 64, dtype=torch.float16, requires_grad=True) for _ in range(3)]
    assert "tl.dot" in agrees(lambda *qkv: attend(*qkv, block_mask=mask), *inputs, tolerance=1e-2)


def cpp_wrapper():
    assert "launchKernel" in agrees(block, random(37, 100), random(100), options={"cpp_wrapper": True})


def ahead_of_time():
    class Block(torch.nn.Module):
        def forward(self, x, weight):
            return block(x, weight)

    inputs = random(37, 100), random(100)
    package = torch._inductor.aoti_compile_and_package(torch.export.export(Block(), inputs))
    assert_close(torch._inductor.aoti_load_package(package)(*inputs), block(*inputs))


if __name__ == "__main__":
    torch.manual_seed(0)
    for name in sys.argv[2:]:
        globals()[name]()
