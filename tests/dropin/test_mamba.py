"""mamba_ssm, Bi-Mamba2 and transformers with no CUDA extension built, before and after eft.accelerate().

Bi-Mamba2 is not on PyPI: tests/mamba/test_scans.py says how to include it. For an old stack, outside CI:

    micromamba create -y -p old -c conda-forge python=3.9 pytorch-cpu=2.1 numpy=1 pip
    old/bin/pip install 'numpy<2' 'setuptools<70' einops pytest transformers==4.48.3 wheel
    export MAMBA_FORCE_BUILD=TRUE MAMBA_SKIP_CUDA_BUILD=TRUE
    old/bin/pip install --no-deps --no-build-isolation mamba-ssm==2.0.3
    cmake -S . -B old/build -DEFT_PYTHON=$PWD/old/bin/python && cmake --build old/build --target _core
    old/bin/python -m pytest tests/dropin/test_mamba.py
"""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")


def check(python, monkeypatch, library, place, *flags):
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
    lines = python.run(*flags, Path(__file__).with_name("mamba_models.py"), library, place)
    return {name: float(error) for name, error in map(str.split, lines)}


def assert_close(errors, *names):
    assert all(errors[name] < 1e-4 for name in names), errors


def test_mamba_ssm(python, monkeypatch, place):
    if not find_spec("mamba_ssm"):
        pytest.skip("mamba_ssm is not installed")
    errors = check(python, monkeypatch, "mamba_ssm", place, "-m", "eft")
    assert_close(errors, "mamba2", "mamba1", "fixed", "accelerated", "decoding", "steps")
    assert_close(errors, "hooks", "hooks_accelerated", "offsets", "packed_prompts", "float64", "generate")
    assert_close(errors, "mamba1_accelerated", "blocks", "dropout")
    assert errors["error_ratio"] < 2


def test_bimamba(python, monkeypatch, place):
    if not find_spec("ssd"):
        pytest.skip("Bi-Mamba2 is not on the path")
    errors = check(python, monkeypatch, "bimamba", place, "-m", "eft")
    assert_close(errors, "accelerated", *["unchanged"] * (os.environ.get("EFT_TEST_BIMAMBA_MENDED") == "1"))


def test_transformers_without_mamba_ssm_or_the_drop_in(python, monkeypatch, place):
    pytest.importorskip("transformers")
    assert_close(check(python, monkeypatch, "transformers", place), "layers", "training", "generating")


def test_transformers_models_keep_their_own_results(python, monkeypatch, place, tmp_path):
    """After eft.accelerate(), and then under the drop-in. EFT_TEST_MODELS names others of the script's."""
    pytest.importorskip("transformers")
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
    models = os.environ.get("EFT_TEST_MODELS", "Mamba FalconMamba Jamba Mamba2").split()
    for flags in [], ["-m", "eft"]:
        script = Path(__file__).with_name("transformers_uses.py")
        lines = python.run(*flags, script, tmp_path / "own.pt", place, *models)
        assert len(lines) >= 10
        assert [line for line in lines if not float(line.split()[2]) < 1e-4] == []


def test_extensions_replace_installed_ones_unless_kept(python, monkeypatch):
    python.write("selective_scan_cuda.py", "")
    python.write("causal_conv1d/__init__.py", "")
    program = """
        from importlib.util import find_spec

        for name in "selective_scan_cuda", "causal_conv1d", "causal_conv1d_cuda":
            print("extensions" in find_spec(name).origin.split("/"))
    """
    assert python.drop_in(program) == ["True", "True", "True"]
    monkeypatch.setenv("EFT_KEEP_EXTENSIONS", "1")
    assert python.drop_in(program) == ["False", "False", "True"]


def test_accelerate_reaches_later_imports(python):
    python.write("ssd/bi/ssd_combined.py", "def bimamba_chunk_scan_combined(): ...")
    program = """
        import sys, eft

        eft.accelerate()
        print("torch" in sys.modules)
        from ssd.bi.ssd_combined import bimamba_chunk_scan_combined

        print(bimamba_chunk_scan_combined is eft.ops.bimamba_chunk_scan_combined)
    """
    assert python.run(python.write("program.py", program)) == ["False", "True"]


def test_accelerate_says_what_it_routed_and_can_be_undone(python):
    python.write("ssd/bi/ssd_combined.py", "def bimamba_chunk_scan_combined(): ...")
    python.write("ssd/bi/layernorm_gated.py", "def rmsnorm_fn(): ...")
    python.write("ssd/__init__.py", "")  # It hides a real one.
    python.write("ssd/later.py", "from ssd.bi.ssd_combined import bimamba_chunk_scan_combined as scan")
    program = """
        import eft.ops
        from eft.ops import bimamba_chunk_scan_combined as ours
        from ssd.bi.ssd_combined import bimamba_chunk_scan_combined as theirs

        for _ in range(2):
            with eft.accelerate() as acceleration:
                import ssd.later

                print(*acceleration.routed, theirs is ours is ssd.later.scan)
            print(acceleration.routed, theirs.__module__, ssd.later.scan is theirs, ours.__module__)
        from ssd.bi.layernorm_gated import rmsnorm_fn

        print(rmsnorm_fn.__module__)
    """
    during = "ssd.bi.ssd_combined.bimamba_chunk_scan_combined True"
    after = "[] ssd.bi.ssd_combined True eft.ops._scan"
    assert python.run(python.write("program.py", program)) == [during, after] * 2 + ["ssd.bi.layernorm_gated"]


@pytest.mark.parametrize("has_drop_in", [False, True])
def test_undoing_leaves_transformers_as_it_would_have_been(python, has_drop_in):
    """The drop-in comes second, so it is only after the undoing that it has to guard the model."""
    pytest.importorskip("transformers")
    program = """
        import sys, eft, torch

        sys.modules["kernels"] = sys.modules["mamba_ssm"] = None
        acceleration = eft.accelerate()
        if sys.argv[1] == "True":
            eft.install()
        from transformers.models.mamba2 import modeling_mamba2 as library

        config = library.Mamba2Config(hidden_size=32, num_heads=4, head_dim=16, state_size=16, n_groups=1)
        layer, u = library.Mamba2Mixer(config, 0), torch.randn(1, 9, 32)

        def run():
            with torch.autograd.profiler.profile() as profile:
                y = layer(u)
            print(any(event.name == "eft::chunk_scan" for event in profile.function_events))
            return y

        print(any(name.endswith("mamba2_chunk_scan") for name in acceleration.routed))
        accelerated = run()
        acceleration.undo()
        torch.testing.assert_close(run(), accelerated, rtol=1e-4, atol=1e-5)
        print(library.mamba2_split_conv1d_scan_combined.__module__.startswith("eft."))
    """
    lines = python.run(python.write("program.py", program), str(has_drop_in))
    assert lines == ["True", "True", "False", str(has_drop_in)]


@pytest.mark.parametrize("length", [2, 9])
def test_the_convolutions_passes_agree_with_autograd(monkeypatch, length):
    from eft import dropin, ops

    monkeypatch.syspath_prepend(dropin.HOOK_FOLDER)
    monkeypatch.syspath_prepend(Path(dropin.HOOK_FOLDER).with_name("extensions"))
    from causal_conv1d_cuda import causal_conv1d_bwd, causal_conv1d_fwd

    shapes = [(2, 5, length), (5, 4), (5,), (2, 5, 3)]
    x, weight, bias, initial = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    y, final = ops.causal_conv1d_fn(x, weight, bias, None, initial, True, activation="silu")
    dy, dfinal, dx, found_final = map(torch.randn_like, (y, final, x, final))
    expected = torch.autograd.grad((y, final), inputs, (dy, dfinal))
    plain = ops.causal_conv1d_fn(x, weight, bias)
    expected_plain = torch.autograd.grad(plain, inputs[:3], dy)
    with torch.no_grad():
        found_y = causal_conv1d_fwd(x, weight, bias, None, initial, found_final, True)
        found = causal_conv1d_bwd(x, weight, bias, dy, None, initial, dfinal, dx, True, True)
        torch.testing.assert_close((found_y, found_final, *found), (y, final, *expected))
        assert found[0] is dx
        for seq_idx in [], [None]:  # As releases 1.0 and 1.1 were called.
            torch.testing.assert_close(causal_conv1d_fwd(x, weight, bias, *seq_idx, False), plain)
            found = causal_conv1d_bwd(x, weight, bias, dy, *seq_idx, None, False)
            torch.testing.assert_close(found, expected_plain)


def test_kernels_serve_a_compiled_graph_but_not_an_exported_one():
    pytest.importorskip("torch", "2.7")
    from eft.dropin.fallback import suits_kernels

    class Witness(torch.nn.Module):
        def forward(self, x):
            return x + suits_kernels([x])

    zero = torch.zeros(1)
    assert torch.compile(Witness(), backend="eager", fullgraph=True)(zero) == 1
    assert torch.export.export(Witness(), (zero,), strict=True).module()(zero) == 0
