"""The programs of examples/ that use the operators."""

import runpy
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def load_example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_prefill_then_decoding_in_c(device):
    done = subprocess.run([ROOT / "build" / "eft_mamba2", device.name], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith("ok\n"), done.stdout + done.stderr


def test_training_learns_what_no_causal_model_can(capsys):
    load_example("train_bimamba.py")["main"](["--steps", "70"])
    assert float(capsys.readouterr().out.split("%")[0]) > 90
