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
    assert_close(errors, "mamba2", "mamba1", "fixed", "accelerated", "decoding")
    assert_close(errors, "hooks", "hooks_accelerated", "offsets", "packed_prompts", "float64", "generate")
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
    models = os.environ.get("EFT_TEST_MODELS", "Mamba Mamba2").split()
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
