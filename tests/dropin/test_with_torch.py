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
        print(losses[-1] < losses[0] / 2, is_triton_available("3.9.0"), sys.modules["triton"].__version__)
    """
    assert python.drop_in(program, place) == ["True True 3.9.0"]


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
    assert [(python.folder / f"rank{rank}").read_text() for rank in (0, 1)] == ["3.9.0 999000"] * 2
