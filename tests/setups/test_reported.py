"""Machines on which Triton is reported to fail, simulated. Drivers 455 and 470 serve CUDA 11.1 and 11.4."""

import re


def targets(kernels):
    return {re.search(r"\.target (\w+)", ptx)[1] for ptx in kernels}


def test_gtx_1080_ti_with_driver_455_multiplies_fp16(machine):
    assert targets(machine("sm_61", "11.1", "matmul(on(), 'fp16')")) == {"sm_61"}


def test_v100_with_driver_470_runs_attention_on_tensor_cores(machine):
    kernels = machine("sm_70", "11.4", "attention(on())")
    assert targets(kernels) == {"sm_70"} and "mma.sync.aligned.m8n8k4" in kernels[0]


def test_a100_with_driver_470_adds_vectors(machine):
    assert targets(machine("sm_80", "11.4", "vector_add(on())")) == {"sm_80"}


def test_rtx_3090_with_driver_470_runs_the_mamba2_scan(machine):
    work = "mamba2_scan(np.float32, 1e-5); mamba2_scan(np.float16, 2e-3)"
    assert targets(machine("sm_86", "11.4", work)) == {"sm_86"}


def test_two_v100s_work_with_tensors_on_the_second(machine):
    # The simulator refuses a launch in one GPU's context on the other's memory.
    work = "vector_add(on(1)); vector_add(on(0)); vector_add(on(1)); matmul(on(1), 'fp16')"
    assert targets(machine("sm_70,sm_70", "11.8", work)) == {"sm_70"}


def test_t4_runs_bf16(machine):
    work = "vector_add(on(), tl.bfloat16); matmul(on(), 'bf16'); attention(on(), tl.bfloat16)"
    assert targets(machine("sm_75", "12.2", work)) == {"sm_75"}


def test_an_unknown_future_gpu_gets_the_newest_plain_target(machine):
    work = "vector_add(on()); matmul(on(), 'fp16'); attention(on())"
    assert targets(machine("sm_140", "15.0", work)) == {"sm_121"}


def test_kernels_are_rescheduled_to_fit_48_64_and_99_kib(machine):
    # The simulator refuses a launch with more shared memory than its GPU has.
    kernels = machine("sm_61,sm_75,sm_86", "11.4", "for index in range(3): oversized(on(index))")
    assert targets(kernels) == {"sm_61", "sm_75", "sm_86"}
