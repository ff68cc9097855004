"""The tiles that the operators choose for older GPUs fit their registers, as ptxas assembles them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from gpu.harness import PTXAS, assemble

PROGRAM = """
import sys, types, torch
from eft import ops
from ops.conftest import pose_as_gpu
from ops.test_scan import differentiate, numbered, problem

pose_as_gpu(types.SimpleNamespace(setattr=setattr))
dtype = getattr(torch, sys.argv[1])
for options in {}, {"both": True, "seq_idx": numbered("cpu", 9, 7)[None]}:
    differentiate(problem("cpu", dtype, 1, 16, 2, 64, 128, **options))

def draw(*shape):
    return torch.randn(shape, dtype=dtype, requires_grad=True)

x, keys, weight = draw(1, 64, 16), draw(1, 16, 16), torch.ones(64, 16)
for y in (
    ops.causal_conv1d_fn(draw(1, 16, 64).mT, weight[:, :4], activation="silu"),
    ops.selective_scan_fn(x, x, -weight, keys, keys, z=x, delta_softplus=True),
):
    y.backward(y.detach())
"""


@pytest.mark.skipif(not PTXAS, reason="there is no ptxas")
@pytest.mark.parametrize(
    "target, dtype",
    [("sm_75", "float16"), ("sm_80", "bfloat16"), ("sm_86", "bfloat16"), ("sm_89", "float32")],
)
def test_no_kernel_of_a_usual_layer_spills(gpu, tmp_path, target, dtype):
    if not gpu.is_simulated:
        pytest.skip("only the simulator can be any GPU")
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    variables = {"GPUSIM_DEVICES": target, "EFT_DUMP": str(tmp_path), "PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", PROGRAM, dtype], env={**os.environ, **variables}, check=True)
    remarks = {file.name: assemble(file.read_text()) for file in tmp_path.glob("*.ptx")}
    assert len(remarks) > 12
    assert {name: text for name, text in remarks.items() if " 0 bytes spill stores" not in text} == {}
