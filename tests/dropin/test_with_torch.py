"""torch and transformers go on working under the drop-in, and CUDA-only host code takes CPU tensors."""

import pytest

torch = pytest.importorskip("torch")


def test_training_and_transformers_work(python, place):
    pytest.importorskip("transformers")
    program = """
        import sys, torch, transformers
        from transformers.utils.import_utils import is_triton_available

        torch.manual_seed(0)
        config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=8)
        model = transformers.GPT2LMHeadModel(config).to(sys.argv[1])
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.03)
        tokens = torch.arange(8, device=sys.argv[1])[None]
        losses = []
        for _ in range(20):
            loss = model(tokens, labels=tokens).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(losses[-1] < losses[0] / 2, is_triton_available("3.7.1"), sys.modules["triton"].__version__)
    """
    assert python.drop_in(program, place) == ["True True 3.7.1"]


def test_eager_operators_that_may_use_triton_work(python, place):
    program = """
        import sys, torch
        from torch.utils.flop_counter import FlopCounterMode

        torch.manual_seed(0)
        a, b = (torch.randint(-3, 4, (64, 64), device=sys.argv[1]).float() for _ in range(2))
        dtype = torch.half if a.is_cuda else torch.float
        sparse = torch.nn.functional.linear(b.to(dtype), a.to(dtype).to_sparse_bsr((16, 16)))
        outer = torch.bmm(a[:, :, None], b[:, None, :])
        with FlopCounterMode(display=False) as counter:
            dense = b @ a.T
        print(torch.equal(sparse.float(), dense), torch.equal(outer, a[:, :, None] * b[:, None, :]))
        print(counter.get_total_flops())
    """
    assert python.drop_in(program, place) == ["True True", str(2 * 64**3)]


def test_torch_compile_runs_around_kernels(python, place):
    program = """
        import sys, warnings, torch, triton
        from doubling import double, double_kernel

        hooked = []
        config = triton.Config({"BLOCK": 32}, pre_hook=lambda arguments: hooked.append(1))
        tuned = triton.autotune([config], key=["count"])(double_kernel)

        @torch.library.triton_op("tests::double", mutates_args=())
        def double_operator(x: torch.Tensor) -> torch.Tensor:
            y = torch.empty_like(x)
            torch.library.wrap_triton(double_kernel)[(2,)](x, y, 100, BLOCK=64)
            return y

        def with_kernels(x):
            with torch.cuda.device(x.device.index):
                y = double(x + 1, torch.empty_like(x))
            z = torch.empty_like(x)
            tuned[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](y, z, 100)
            return z * x

        def check(function, expected, **options):
            torch.compiler.reset()
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                found = torch.compile(function, **options)(x)
            print(torch.equal(found, expected), any("aot_eager" in str(each.message) for each in caught))
            return found

        x = torch.arange(100.0, device=sys.argv[1])
        for backend in ("eager", "aot_eager", "inductor"):
            check(with_kernels, 4 * (x + 1) * x, backend=backend)
        check(lambda x: double_operator(x) + 1, 2 * x + 1, fullgraph=True)
        check(lambda x: x * x, x.requires_grad_() * x, fullgraph=True).sum().backward()
        print(torch.equal(x.grad, 2 * x), len(hooked))
    """
    warned = f"True {place == 'cuda'}"
    assert python.drop_in(program, place) == [
        "True False",
        "True False",
        warned,
        "True True",
        warned,
        "True 3",
    ]


def test_inductor_is_kept_from_graphs_on_a_gpu(python):
    """Fake tensors stand for the GPU, so this runs anywhere."""
    program = """
        import pytest, torch
        from torch._inductor.compile_fx import compile_fx
        from torch._subclasses import FakeTensorMode

        with FakeTensorMode():
            example = torch.empty(3, device="cuda")
        with pytest.warns(UserWarning, match='backend="aot_eager"'):
            compiled = compile_fx(torch.fx.symbolic_trace(lambda x: x + 1), [example])
        print(compiled(torch.zeros(3)).tolist())
    """
    assert python.drop_in(program) == ["[1.0, 1.0, 1.0]"]


@pytest.mark.parametrize(
    "order", ["import eft; eft.install(); import torch", "import torch, eft; eft.install()"]
)
def test_cuda_idioms_take_cpu_tensors(python, order):
    program = f"""
        {order}
        from doubling import double

        x = torch.arange(5.0)
        with torch.cuda.device(x.device.index), torch.cuda.device(x.device):
            print(double(x, torch.empty_like(x)).tolist())
        torch.cuda.synchronize(x.device)
        torch.cpu.set_stream(torch.cpu.Stream())
        print(torch.cuda.get_device_properties(x.device).multi_processor_count >= 1)
        print(torch.cuda.get_device_capability(x.device), torch.cuda.is_initialized())
        if torch.cuda.is_available():
            with torch.cuda.device(0):
                assert torch.cuda.get_device_properties(0) is torch.cuda.get_device_properties()
                assert torch.cuda.get_device_name() != "cpu"
    """
    lines = python.run(python.write("program.py", program))
    assert lines == ["[0.0, 2.0, 4.0, 6.0, 8.0]", "True", "(8, 0) False"]


def test_forked_loader_workers_run_kernels_after_their_parent_has(python, place):
    program = """
        import sys, torch
        from doubling import double
        from torch.utils.data import DataLoader, Dataset

        class Doubled(Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                x = torch.full((5000,), float(index), dtype=torch.float64 if index % 2 else torch.float32)
                with torch.cuda.device(x.device.index):
                    return int(double(x, torch.empty_like(x)).sum())

        for device in ("cpu", sys.argv[1]):
            double(torch.ones(1 << 16, device=device), torch.empty(1 << 16, device=device))
        loader = DataLoader(Doubled(), num_workers=2, multiprocessing_context="fork", timeout=60)
        print([int(total) for total in loader])
    """
    assert python.drop_in(program, place) == ["[0, 10000, 20000, 30000]"]


def test_torchrun_workers_inherit_it(python):
    python.write(
        "worker.py",
        """
        import doubling, os, pathlib
        pathlib.Path("rank" + os.environ["RANK"]).write_text(doubling.report())
        """,
    )
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=0"]
    python.run("-m", "eft", "-m", *launcher, "worker.py")
    assert [(python.folder / f"rank{rank}").read_text() for rank in (0, 1)] == ["3.7.1 999000"] * 2
