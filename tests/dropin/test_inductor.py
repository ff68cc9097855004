"""torch.compile under the drop-in. On the CPU, Inductor is made to write Triton, as it does for a GPU."""

import ast
import shutil
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture
def check(python, monkeypatch):
    """Runs checks of compiled_graphs.py on a machine that has no C++ compiler."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(python.folder / "inductor"))
    monkeypatch.setenv("CXX", "no-such-compiler")
    shutil.copy(Path(__file__).with_name("compiled_graphs.py"), python.folder)
    return lambda *arguments: python.run("-W", "error:eft", "-m", "eft", "compiled_graphs.py", *arguments)


def test_graphs_give_what_eager_gives(check, place):
    assert check(place, "training", "reductions", "dynamic_shapes", "bad_index") == []


def test_users_kernels_are_captured_whole(check, place):
    assert check(place, "users_kernels", "closures", "clashing_names", "writes") == []


def test_tuning_a_users_kernel_leaves_no_trace(check, place, monkeypatch):
    monkeypatch.delenv("CXX")
    assert check(place, "tuning") == []


def test_a_second_process_uses_torchs_cache(check, place):
    assert check(place, "cache_hits") == ["0 True"]
    assert check(place, "cache_hits")[0].startswith("1")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
@pytest.mark.parametrize("name", ["cuda_graphs", "tuned_products", "flex_attention"])
def test_what_torch_has_only_for_a_gpu(check, name):
    assert check("cuda", name) == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
@pytest.mark.parametrize("name", ["cpp_wrapper", "ahead_of_time"])
def test_cpp_launches_self_contained_kernels(check, monkeypatch, name):
    monkeypatch.delenv("CXX")
    assert check("cuda", name) == []


def test_every_adapter_finds_what_it_patches(python):
    program = """
        import importlib, _eft_hook

        for name in _eft_hook._ADAPTERS:
            if name.startswith("torch"):
                importlib.import_module(name)
        print(_eft_hook.unadapted)
    """
    assert python.drop_in(program) == ["{}"]


def test_no_kernel_is_waited_for_until_all_of_a_graphs_have_started(python, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(python.folder / "inductor"))
    program = """
        import torch
        from torch._inductor import config, graph
        from torch._inductor.runtime.triton_heuristics import StaticTritonCompileResult
        from triton.compiler.compiler import Binary

        def announce(owner, name, word):
            method = getattr(owner, name)
            setattr(owner, name, lambda *args: print(word) or method(*args))

        announce(Binary, "__init__", "started")
        announce(graph.GraphLowering, "_compile_to_module_lines", "written")
        announce(Binary, "_init_handles", "awaited")
        config.cpu_backend, config.compile_threads = "triton", 2
        torch.compile(lambda x, y: (x + 1, y * 2))(torch.zeros(3), torch.zeros(5))
        print(StaticTritonCompileResult.can_statically_launch(None, {}, {"device_type": "cuda"}, None))
    """
    *events, static_launcher = python.drop_in(program)
    assert events[3:] == ["awaited", "awaited"]
    assert static_launcher == "None"
    if torch.__version__ < "2.12":  # Later ones may write kernels as part of the graph's own module.
        assert events[:3] == ["started", "started", "written"]


def required_imports(node):
    """The names that are imported from Triton with no `try` around them, at any depth."""
    if isinstance(node, ast.ImportFrom) and not node.level and node.module.partition(".")[0] == "triton":
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    is_optional = isinstance(node, ast.Try) or "TYPE_CHECKING" in ast.dump(getattr(node, "test", ast.Pass()))
    for child in () if is_optional else ast.iter_child_nodes(node):
        yield from required_imports(child)


def test_torch_finds_all_that_it_imports_on_any_path(python):
    """Two files go unused: one reads Triton's IR for what an adapter tells it, and one launches cubins."""
    unused = "triton_kernel_wrap.py", "static_triton_launcher.py"
    texts = [
        path.read_text() for path in Path(torch.__file__).parent.rglob("*.py") if path.name not in unused
    ]
    names = {name for text in texts if "from triton" in text for name in required_imports(ast.parse(text))}
    assert "triton.compiler.compiler.make_backend" in names
    question = Path(__file__).with_name("public_names.py"), "--lacking", *names
    assert set(python.run("-m", "eft", *question)) <= set(python.run(*question))


def test_a_torch_that_cannot_be_adapted_runs_unfused_and_says_so(python):
    program = """
        import pytest, torch, _eft_hook
        from torch._inductor.runtime import triton_heuristics

        del triton_heuristics.CachingAutotuner._precompile_config
        with pytest.warns(UserWarning, match="could not adapt"):
            _eft_hook._adapt(triton_heuristics)
        torch._inductor.config.cpu_backend = "triton"
        with pytest.warns(UserWarning, match="unfused, at eager speed"):
            print(torch.compile(lambda x: x + 1)(torch.zeros(3)).tolist())
    """
    assert python.drop_in(program) == ["[1.0, 1.0, 1.0]"]


REPLAY = """
    import eft, torch, triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler.compiler import Binary

    compiled_run, replayed = Binary.run.func, []

    def run_on_gpu(self):
        target = GPUTarget("cuda", eft._core.device_properties(0)["capability"], 32)
        twin = triton.compile(self.src, target, {"num_warps": 4, "debug": True})

        def run(*arguments):
            given = [eft.to_device(x.numpy(), "cuda:0") if torch.is_tensor(x) else x for x in arguments]
            compiled_run(twin)(*given)
            for tensor, array in zip(arguments, given):
                if torch.is_tensor(tensor):
                    tensor.numpy()[...] = array.numpy()
            replayed.append(self.name)

        return run

    Binary.run = property(run_on_gpu)
    torch._inductor.config.cpu_backend = "triton"

    def function(x, at):
        y = torch.nn.functional.layer_norm(x[at], (100,)).softmax(-1)
        return y.cumsum(-1), y.argmax(0), y.sort(-1)[0]

    inputs = torch.randn(37, 100), torch.randperm(37)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(function)(*inputs), function(*inputs))
    print(len(replayed) >= 2)
"""


@pytest.mark.parametrize("model", ["sm_61", "sm_90"])
def test_inductors_kernels_run_on_the_simulator(simulate, tmp_path, model):
    """torch cannot keep tensors there, so its launches for the CPU are made on the GPU instead."""
    program = "\n    import eft; eft.install()" + REPLAY
    assert simulate(program, GPUSIM_DEVICES=model, TORCHINDUCTOR_CACHE_DIR=tmp_path / "inductor") == "True"
