"""`eft doctor` with no file, on simulated GPUs and in a Python environment of stand-in packages."""

import subprocess
import sys

import pytest

TORCH = """
from types import SimpleNamespace
__version__, version = "2.3.0+cu118", SimpleNamespace(cuda="11.8")
_C = SimpleNamespace(_cuda_getArchFlags=lambda: "sm_60 sm_70 sm_80")
"""


def write_program(path, command):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{command}\n")
    path.chmod(0o700)


@pytest.fixture
def packages(tmp_path):
    """An environment in which torch 2.3 and Triton 2.3 lack nothing."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (folder,) = tmp_path.glob("venv/lib/*/site-packages")
    (folder / "torch.py").write_text(TORCH)
    (folder / "triton-2.3.0.dist-info").mkdir()
    write_program(folder / "triton/third_party/cuda/bin/ptxas", "echo release 12.3, V12.3.52")
    write_program(tmp_path / "gcc", "")
    (tmp_path / "libcuda.so").touch()
    return folder


@pytest.fixture
def examine(diagnose, packages, tmp_path):
    usual = dict(VIRTUAL_ENV=tmp_path / "venv", HOME=tmp_path, TRITON_LIBCUDA_PATH=tmp_path)
    return lambda **variables: diagnose(**{**usual, **variables})


def test_every_device_is_tested(diagnose):
    report = diagnose(GPUSIM_DEVICES="sm_50,sm_75,sm_90")
    assert report["cause"] == "healthy"
    assert [line for line in report["evidence"] if "self-test" in line] == [
        "eft's self-test on cpu: passed",
        *(f"eft's self-test on cuda:{i}, compiled for sm_{sm}: passed" for i, sm in enumerate((50, 75, 90))),
    ]


def test_a_device_that_computes_wrongly_is_caught(diagnose, tmp_path):
    # The simulator loads text, so an assembler can get it wrong with sed.
    write_program(
        tmp_path / "ptxas", """{ sed 's/add\\(.rn\\)*.f32/sub.f32/' "$5"; printf '\\0'; } > "$4" """
    )
    report = diagnose(EFT_PTXAS=tmp_path / "ptxas", PATH="/usr/bin:/bin")
    assert report["cause"] == "unknown" and "failed on cuda:0: vector add gave" in report["explanation"]


@pytest.mark.parametrize(
    "variables, cause, words",
    [
        ({}, "healthy", "ptxas: CUDA 12.3"),
        ({"GPUSIM_DEVICES": ""}, "healthy", "no NVIDIA GPU"),
        ({"GPUSIM_DRIVER": "11.4"}, "driver-too-old", "compiled for sm_80: passed"),
        ({"GPUSIM_DEVICES": "sm_61"}, "gpu-too-old", "compiled for sm_61: passed"),
        ({"GPUSIM_DEVICES": "sm_90"}, "binary-lacks-gpu", "none for sm_90"),
        ({"CC": "absent"}, "host-toolchain-missing", "no absent on PATH"),
        ({"TRITON_CACHE_DIR": "/dev/null/cache"}, "cache-unusable", "/dev/null/cache"),
        ({"EFT_LIBCUDA": "/nowhere/libcuda.so.1"}, "unknown", "driver does not work"),
        ({"GPUSIM_DEVICES": "", "CUDA_VISIBLE_DEVICES": ""}, "unknown", "since CUDA_VISIBLE_DEVICES"),
    ],
)
def test_the_machine_decides(examine, variables, cause, words):
    report = examine(**variables)
    assert report["cause"] == cause and words in str(report)


def test_the_cache_does_not_hide_a_jit_that_is_switched_off(examine):
    assert examine()["cause"] == "healthy"
    assert "JIT is switched off" in examine(CUDA_DISABLE_PTX_JIT=1)["fix"]


def test_tritons_chosen_ptxas_counts(examine, tmp_path):
    write_program(tmp_path / "ptxas", "echo release 11.8, V11.8.89")
    assert examine(GPUSIM_DRIVER="11.4", TRITON_PTXAS_PATH=tmp_path / "ptxas")["cause"] == "healthy"


@pytest.mark.parametrize(
    "source, cause, words",
    [
        ("", "healthy", "selective_scan_cuda loads"),
        ("raise ImportError('undefined symbol: _ZN3c107WarningC1E')", "extension-abi-mismatch", "_ZN3c10"),
        ("import os; os._exit(1)", "unknown", "while importing selective_scan_cuda"),
    ],
)
def test_an_extension_is_loaded(examine, packages, source, cause, words):
    (packages / "selective_scan_cuda.py").write_text(source)
    report = examine()
    assert report["cause"] == cause and words in str(report)
