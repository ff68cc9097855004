"""Grids that start before the one ahead of them has ended."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal


@eft.jit
def pass_on(source, target, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    """Each program reads what another one wrote."""
    tl.extra.cuda.gdc_launch_dependents()
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if HOW == "function":
        tl.extra.cuda.gdc_wait()
    elif HOW == "inline":
        tl.inline_asm_elementwise("griddepcontrol.wait;", "=r", [], tl.int32, False, 1)
    tl.store(target + i, tl.load(source + (n - 1 - i)) + 1)


@pytest.mark.parametrize("how", ["function", "inline", "never"])
def test_each_grid_sees_the_last_ones_stores(memory, device, how):
    """One that never waits is not started early."""
    n, launches = (1 << 22, 100) if device.is_gpu and not device.is_simulated else (512, 4)
    pair = [memory.put(np.arange(n), tl.int32), memory.empty(n, tl.int32)]
    for turn in range(launches):
        pass_on[(n // 256,)](pair[turn % 2], pair[1 - turn % 2], n, how, 256, launch_pdl=True)
    assert_equal(memory.get(pair[0]), np.arange(n) + launches)


@pytest.mark.parametrize(
    ("gpu_name", "driver", "is_asked", "waits"),
    [
        ("sm_90", "13.0", True, True),
        ("sm_90", "13.0", False, False),
        ("sm_90", "12.2", True, False),
        ("sm_80", "13.0", True, False),
    ],
)
def test_where_a_grid_may_start_early(simulate, gpu_name, driver, is_asked, waits):
    program = f"""
        import numpy as np, eft, eft.language as tl

        @eft.jit
        def count(x):
            tl.extra.cuda.gdc_wait()
            tl.store(x, tl.load(x) + 1)

        x = eft.to_device(np.zeros(1, np.int32), "cuda:0")
        print("griddepcontrol.wait" in count[(1,)](x, launch_pdl={is_asked}).asm["ptx"], x.numpy()[0])
    """
    assert simulate(program, GPUSIM_DEVICES=gpu_name, GPUSIM_DRIVER=driver) == f"{waits} 1"
