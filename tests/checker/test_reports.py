"""Printing and asserting in a running kernel. The lines are Triton's, but once each and in order."""

import ctypes

import numpy as np
import pytest

import eft
import eft.language as tl
from eft.runtime.errors import KernelFault


@eft.jit
def show(x, out):
    for step in range(2):
        print("step", step + 10 * tl.program_id(1))
    values = tl.load(x + tl.arange(0, 3))
    if tl.program_id(1) == 1:
        tl.device_print("x: ", values)
        tl.device_print("", values[0].to(tl.int8), values[1] > 0)
        tl.device_print("bits:", values[1], hex=True)
        print("done")
        print("type", values.dtype)
    tl.store(out, 5)


def test_prints_come_in_order_of_program_then_time(device, capsys):
    out = device.put(np.zeros(1, np.int32))
    show[(1, 2)](device.put(np.float16([-3, 1.5, np.inf])), out)
    assert capsys.readouterr().out.splitlines() == [
        "pid (0, 0, 0) idx () step: 0",
        "pid (0, 0, 0) idx () step: 1",
        "pid (0, 1, 0) idx () step: 10",
        "pid (0, 1, 0) idx () step: 11",
        "pid (0, 1, 0) idx (0) x: -3.000000",
        "pid (0, 1, 0) idx (1) x: 1.500000",
        "pid (0, 1, 0) idx (2) x: inf",
        "pid (0, 1, 0) idx (): (operand 0) -3",
        "pid (0, 1, 0) idx (): (operand 1) 1",
        "pid (0, 1, 0) idx () bits: 0x3e00",
        "pid (0, 1, 0) done",
        "pid (0, 1, 0) type: fp16",
    ]
    assert device.get(out) == 5


@eft.jit
def show_pointers(x):
    print(x + tl.arange(0, 2)[:, None] * 16 + tl.arange(0, 16))


def test_indices_are_aligned_and_every_launch_prints(device, capsys):
    x = device.put(np.zeros(32, np.int32))
    lines = [f"pid (0, 0, 0) idx ({i // 16}, {i % 16:2}): {x.data_ptr() + 4 * i:#x}" for i in range(32)]
    for _ in range(2):
        show_pointers[(1,)](x)
        assert capsys.readouterr().out.splitlines() == lines


@eft.jit
def flood():
    print("few", tl.arange(0, 2))
    print("many", tl.zeros([1 << 20], tl.int8))
    print("late")


def test_a_full_log_says_so(capsys):
    flood[(1,)]()
    *lines, last = capsys.readouterr().out.splitlines()
    assert lines == ["pid (0, 0, 0) idx (0) few: 0", "pid (0, 0, 0) idx (1) few: 1"]
    assert last.endswith("the rest is lost")


@eft.jit
def print_then_fault(x):
    print("before")
    tl.store(x + 100, 1)


def test_what_precedes_a_fault_is_printed(capsys):
    with pytest.raises(KernelFault, match="out-of-bounds"):
        print_then_fault[(1,)](np.zeros(4, np.int32))
    assert capsys.readouterr().out == "pid (0, 0, 0) before\n"


def guarded(x, indices, count):
    lanes = tl.arange(0, 8)
    picks = tl.load(indices + tl.program_id(0) * 8 + lanes)
    tl.device_assert(picks < 4, "an index is too large", mask=lanes < count)
    tl.store(x + picks, 1, lanes < count)


def test_a_failed_assertion_stops_its_program_and_leaves_the_device_usable(device):
    kernel, x = eft.jit(guarded, debug=True), device.put(np.zeros(4, np.int32))
    indices = np.zeros((3, 8), np.int64)
    indices[1:, 5] = 1 << 40
    with pytest.raises(KernelFault) as caught:
        kernel[(3,)](x, device.put(indices), 8)
    first, source, _ = str(caught.value).splitlines()
    assert first.endswith("assertion failed in program (1, 0, 0) at index [5]: an index is too large")
    assert "test_reports.py:" in first and "tl.device_assert(picks < 4" in source
    kernel[(3,)](x, device.put(indices + 2), 5)
    assert device.get(x).tolist() == [1, 0, 1, 0]


def positive(x, n, FINE: tl.constexpr):
    assert FINE
    assert n > 0, "n must be positive"


@pytest.mark.parametrize(
    ("variable", "decorator", "launch", "is_checked"),
    [
        (None, None, None, False),
        (None, True, None, True),
        (None, None, True, True),
        (None, True, False, False),
        ("TRITON_DEBUG", None, False, True),
        ("EFT_CHECK", None, None, True),
    ],
)
def test_when_assertions_count(device, monkeypatch, variable, decorator, launch, is_checked):
    monkeypatch.delenv("EFT_CHECK", raising=False)
    if variable:
        monkeypatch.setenv(variable, "1")
    kernel, x = eft.jit(positive, debug=decorator)[(2,)], device.put(np.zeros(1))
    failures = []
    for n, is_fine in (3, True), (-3, True), (3, False):
        try:
            kernel(x, n, is_fine, debug=launch)
        except KernelFault as fault:
            failures.append(str(fault).splitlines()[1].strip())
    assert failures == (['assert n > 0, "n must be positive"', "assert FINE"] if is_checked else [])


@eft.jit(debug=True)
def pick(out, index):
    tl.store(out, tl.arange(0, 6)[index])


def test_a_run_time_index_is_asserted_to_be_inside_its_tile(device):
    out = device.put(np.zeros(1, np.int32))
    for index in 5, -6:
        pick[(1,)](out, index)
        assert device.get(out) == range(6)[index]
    for index in 6, -7, 1 << 32:
        with pytest.raises(KernelFault, match="outside an extent of 6"):
            pick[(1,)](out, index)


def test_from_c_prints_go_to_stdout_and_warnings_to_stderr(simulator, checked, capfd):
    library = ctypes.CDLL(str(simulator.parent.parent / "libeft.so"))
    source = b"import triton.language as tl\ndef kernel(x):\n    print('x', tl.load(x))\n"
    device, kernel, number = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int32(-7)
    assert not library.eft_device_get(b"cpu", ctypes.byref(device))
    assert not library.eft_compile(device, b"k.py", source, b"kernel", b"*i32", None, ctypes.byref(kernel))
    grid, arguments = (ctypes.c_uint32 * 3)(1, 1, 1), ctypes.pointer(ctypes.pointer(number))
    for _ in range(2):
        assert not library.eft_launch(kernel, None, grid, arguments, 1)
    library.eft_kernel_free(kernel)
    out, err = capfd.readouterr()
    assert out == "pid (0, 0, 0) idx () x: -7\n" * 2
    assert err == "eft: k.py:2: the extent of 'x' is not known, so its bounds are not checked\n"
