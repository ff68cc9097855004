"""Whole machines, simulated: their drivers, their GPUs and their disks."""

import hashlib
import os
import shutil
import signal
import stat
import subprocess
import textwrap
from pathlib import Path

import pytest

PRELUDE = f"""
import array, os, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import eft
from kernels import *

def on(device):
    return eft.to_device(array.array("f", [1, 2, 3]), device)

def doubled(device, block=32):
    x, out = on(device), on(device)
    kernel = double[(1,)](x, out, 3, block)
    assert array.array("f", out.tobytes()).tolist() == [2, 4, 6]
    return kernel.metadata

def attempt(action):
    try:
        action()
    except Exception as error:
        print(type(error).__name__, error, flush=True)
"""


@pytest.fixture
def run(simulate):
    return lambda script, **variables: simulate(PRELUDE + textwrap.dedent(script), **variables)


def test_the_cpu_needs_no_driver_but_a_broken_one_is_not_hidden(run):
    printed = run("doubled('cpu'); attempt(eft.devices)", EFT_LIBCUDA="/nowhere/libcuda.so.1")
    assert printed.startswith("DeviceError cannot open the NVIDIA driver that EFT_LIBCUDA names")


def test_a_driver_that_sees_no_gpu_says_so(run):
    script = "print(eft.devices()); attempt(lambda: on('cuda'))"
    printed = run(script, GPUSIM_DEVICES="", CUDA_VISIBLE_DEVICES="")
    assert printed.startswith("['cpu']\nDeviceError there is no cuda:0")
    assert "CUDA_VISIBLE_DEVICES is ''" in printed


def test_unlike_gpus_each_get_their_own_code(run):
    script = "print([doubled(f'cuda:{index}').target.arch for index in (1, 0, 2, 1)])"
    assert run(script, GPUSIM_DEVICES="sm_61,sm_86,sm_90", GPUSIM_DRIVER="11.4") == "[86, 61, 87, 86]"


def test_the_target_can_be_forced_down_but_not_up(run):
    assert run("print(doubled('cuda').target.arch)", EFT_TARGET="sm_61") == "61"
    assert "newer than cuda:0" in run("attempt(lambda: doubled('cuda'))", EFT_TARGET="sm_90")


def test_mixed_devices_are_named(run):
    script = """
        attempt(lambda: double[(1,)](on("cuda:0"), on("cuda:1"), 3))
        attempt(lambda: double[(1,)](on("cuda:1"), array.array("f", [0] * 3), 3))
    """
    first, second = run(script, GPUSIM_DEVICES="sm_70,sm_70").splitlines()
    assert "x on cuda:0, out on cuda:1" in first and "x on cuda:1, out on cpu" in second


def test_a_forked_child_keeps_the_cpu_and_is_told_about_the_gpu(run):
    script = """
        doubled("cuda"), doubled("cpu")
        x = on("cuda")
        if not os.fork():
            doubled("cpu", 64)
            attempt(lambda: double[(1,)](x, x, 3))
            os._exit(0)
        assert os.wait()[1] == 0
        doubled("cuda")
    """
    assert run(script).startswith("DeviceError this process was forked")


def test_a_fault_and_a_full_gpu_are_explained(run):
    script = """
        attempt(lambda: eft._core.allocate(0, 1 << 40))
        x = on("cuda")
        eft.jit("def stray(x): tl.store(x + tl.load(x).to(tl.int32) + 2**30, 1)")[(1,)](x)
        attempt(x.tobytes)
    """
    printed = run(script)
    assert "OutOfMemory cannot allocate GPU memory" in printed
    assert "KernelFault" in printed and "EFT_CHECK=1" in printed


def test_tuning_survives_a_nearly_full_gpu(run):
    script = """
        x, size = eft.to_device(array.array("i", [0] * 4096), "cuda"), 1 << 34
        while size >= 1024:
            try:
                eft._core.allocate(0, size)
            except MemoryError:
                size //= 2
        kernel = eft.autotune([eft.Config({"BLOCK": 128}), eft.Config({"BLOCK": 256})], [])(increment)
        kernel[blocks](x, 4096)
        print(set(array.array("i", x.tobytes())), len(kernel.configs_timings))
    """
    assert run(script, GPUSIM_MEMORY_MB=8) == "{1} 2"


FROM_DISK = "print(doubled('cuda').from_disk)"


def test_the_cache_is_private_and_keyed_on_the_driver(run, tmp_path):
    assert [run(FROM_DISK), run(FROM_DISK), run(FROM_DISK, GPUSIM_DRIVER="12.4")] == [
        "False",
        "True",
        "False",
    ]
    paths = tmp_path / "cache", *(tmp_path / "cache").iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


def with_sizes_that_wrap(data, key):
    """Two of the three sizes after the checksum gain 2^63, and the checksum is made to match."""
    body = data[64:71] + b"\x80" + data[72:87] + b"\x80" + data[88:]
    return hashlib.sha256(key.encode() + body).hexdigest().encode() + body


DAMAGES = {
    "emptied": lambda data, key: b"",
    "truncated": lambda data, key: data[:-1],
    "flipped": lambda data, key: data[:200] + bytes([data[200] ^ 1]) + data[201:],
    "sizes that wrap": with_sizes_that_wrap,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_a_miss_and_is_mended(run, tmp_path, damage):
    run(FROM_DISK)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(DAMAGES[damage](entry.read_bytes(), entry.stem))
    assert [run(FROM_DISK), run(FROM_DISK)] == ["False", "True"]


def test_a_cache_that_cannot_be_written_is_a_miss(run, tmp_path):
    (tmp_path / "file").touch()
    assert run(FROM_DISK, EFT_CACHE_DIR=tmp_path / "file" / "cache") == "False"
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    assert run(full_disk + FROM_DISK) == "False" and not list((tmp_path / "cache").iterdir())


def test_the_cache_drops_its_oldest_entries_and_nothing_else(run, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    for name in "notes.txt", "0" * 64 + ".kernel":
        (cache / name).write_bytes(bytes(2 << 20))
        os.utime(cache / name, (0, 0))
    assert [run(FROM_DISK, EFT_CACHE_MAX_MB=1), run(FROM_DISK)] == ["False", "True"]
    assert len(list(cache.iterdir())) == 2 and (cache / "notes.txt").exists()


def test_processes_share_a_cache_while_some_die_in_mid_write(run, tmp_path):
    # A file that outgrows its limit kills the process that is writing it. The others work meanwhile, and
    # then want the very kernels that the dead were writing.
    script = """
        import resource, signal
        death, life = os.pipe()
        def die_writing(block):
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (block, block))
            doubled("cuda", block)
        def survive():
            os.close(life)
            for block in 4, 8, 16, 32, 64, 128, 256:
                doubled("cuda", block)
                if block == 16:
                    os.read(death, 1)
        def work(index):
            survive() if index % 4 else die_writing(32 << index // 4)
            os._exit(0)
        children = [os.fork() or work(index) for index in range(16)]
        os.close(life)
        print([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children])
        print({doubled("cuda", 4 << shift).from_disk for shift in range(7)})
    """
    assert run(script) == f"{[-signal.SIGXFSZ, 0, 0, 0] * 4}\n{{True}}"
    drafts = (tmp_path / "cache").glob("*.kernel.*")
    assert sorted(draft.stat().st_size for draft in drafts) == [32, 64, 128, 256]


def test_a_jit_that_is_switched_off_is_named(run):
    printed = run("attempt(lambda: doubled('cuda'))", CUDA_DISABLE_PTX_JIT=1)
    assert (
        printed.startswith("DeviceError")
        and "unset CUDA_DISABLE_PTX_JIT" in printed
        and "EFT_PTXAS" in printed
    )


def test_a_ptxas_can_stand_in_for_the_drivers_jit(run, tmp_path):
    # The simulator loads text, so this assembler only has to end it with a NUL.
    ptxas, log = tmp_path / "ptxas", tmp_path / "calls"
    ptxas.write_text(f'#!/bin/sh\necho "$1 $2" >> {log}\n{{ cat "$5"; printf "\\0"; }} > "$4"\n')
    ptxas.chmod(0o700)
    assert run(FROM_DISK) == run(FROM_DISK, EFT_PTXAS=ptxas, TMPDIR=tmp_path) == "False"
    assert set(log.read_text().splitlines()) == {"--version ", "-arch sm_80"}
    assert not list(tmp_path.glob("eft-*"))
    ptxas.write_text("#!/bin/sh\necho too old; exit 1\n")
    script = "attempt(lambda: doubled('cuda', 64))"
    assert run(script, EFT_PTXAS=ptxas).endswith("cannot assemble double:\ntoo old")
    assert run(script, EFT_PTXAS=tmp_path / "absent").startswith("DeviceError cannot run")


# The simulator loads text, so this passes the PTX through.
JIT_LIBRARY = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int nvPTXCompilerCreate(char **ptx, size_t size, const char *text) { return !(*ptx = strndup(text, size)); }
int nvPTXCompilerCompile(char *ptx, int count, const char **options) {
    const char *budget = strstr(ptx, ".minnctapersm");
    printf("%.*s ", budget ? (int)strcspn(budget, "\n") : 99, budget ? budget : options[0]);
    fflush(stdout);
    return getenv("REFUSE") != NULL;
}
int nvPTXCompilerGetCompiledProgramSize(char *ptx, size_t *size) { return !(*size = strlen(ptx) + 1); }
int nvPTXCompilerGetCompiledProgram(char *ptx, char *cubin) { return !strcpy(cubin, ptx); }
int nvPTXCompilerGetInfoLogSize(char *ptx, size_t *size) { return !(*size = 99); }
int nvPTXCompilerGetInfoLog(char *ptx, char *log) {
    const char *spilled = getenv("SPILLED") ? getenv("SPILLED") : "0";
    const char *used = getenv("USED");
    return !sprintf(log, "0 bytes stack frame, %s bytes spill stores\nUsed %s registers", spilled, used);
}
int nvPTXCompilerDestroy(char **ptx) { return free(*ptx), 0; }
"""


def build_library(source, path):
    command = ["cc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", path]
    subprocess.run(command, input=source.encode(), check=True)
    return path


def test_the_jit_beside_the_driver_assembles_and_else_the_linker(run, simulator, tmp_path):
    build_library(JIT_LIBRARY, tmp_path / "libnvidia-ptxjitcompiler.so.1")
    machine = {
        "EFT_LIBCUDA": shutil.copy(simulator, tmp_path),
        "GPUSIM_DEVICES": "sm_86",
        "EFT_TARGET": "sm_70",
    }
    assert run("doubled('cuda')", **machine, USED=32) == "--gpu-name=sm_86"
    assert run("doubled('cuda', 64)", **machine, REFUSE=1, USED=0) == "--gpu-name=sm_86"
    # Twelve programs of 128 threads with 40 registers each are as many as fit in 65,536.
    assert run("doubled('cuda', 256)", **machine, USED=36) == "--gpu-name=sm_86 .minnctapersm 12"
    assert run("doubled('cuda', 128)", LD_LIBRARY_PATH=tmp_path) == ""


@pytest.mark.parametrize(
    "registers, threads, spilled, assemblies",
    [(24, 3, 8, 2), (24, 3, 0, 2), (24, 2, 8, 2), (24, 2, 0, 1), (255, 3, 8, 2), (255, 3, 0, 1)],
)
def test_guessing_at_spills_on_a_spare_core_changes_no_code(
    run, tmp_path, registers, threads, spilled, assemblies
):
    script = f"""
        x, out = on("cuda"), on("cuda")
        ptx = double[(1,)](x, out, 3, 4096, maxnreg={registers}).asm["ptx"]
        assert array.array("f", out.tobytes()).tolist() == [2, 4, 6]
        print("%smid" in ptx)
    """
    build_library(JIT_LIBRARY, tmp_path / "libjit.so")
    printed = run(
        script, EFT_LIBJIT=tmp_path / "libjit.so", EFT_NUM_THREADS=threads, SPILLED=spilled, USED=24
    )
    assert printed.split() == ["--gpu-name=sm_80"] * assemblies + [str(spilled > 0)]


@pytest.mark.parametrize("threads", [2, 3])
def test_a_kernel_that_spills_but_needs_no_workaround_is_assembled_once(run, tmp_path, threads):
    release = "int nvPTXCompilerGetVersion(int *major, int *minor) { return *major = 13, *minor = 2, 0; }"
    library = build_library(JIT_LIBRARY + release, tmp_path / "libjit.so")
    script = "double[(1,)](on('cuda'), on('cuda'), 3, 4096, maxnreg=24)"
    printed = run(script, EFT_LIBJIT=library, EFT_NUM_THREADS=threads, SPILLED=8, USED=24)
    assert printed == "--gpu-name=sm_80"


# Counts the threads that have called it and not yet ended, as the libraries of R550 and earlier list them.
THREAD_COUNTER = r"""
#include <pthread.h>
static pthread_key_t key;
int callers;
static void leave(void *unused) { callers--; }
static void enter(void) { callers += !pthread_getspecific(key), pthread_setspecific(key, &key); }
__attribute__((constructor)) static void start(void) { pthread_key_create(&key, leave), enter(); }
int nvPTXCompilerGetVersion(unsigned *major, unsigned *minor) { return enter(), *major = 12, *minor = 4, 0; }
int nvPTXCompilerCreate(char **ptx, size_t size, char *text) { return enter(), create(ptx, size, text); }
"""


def test_no_thread_that_called_an_old_jit_is_left_to_end_with_the_process(run, tmp_path):
    """Such a library then frees its record of the thread twice."""
    source = JIT_LIBRARY.replace("nvPTXCompilerCreate", "create") + THREAD_COUNTER
    library = build_library(source, tmp_path / "libjit.so")
    script = f"""
        import ctypes

        doubled("cuda")
        print(ctypes.c_int.in_dll(ctypes.CDLL("{library}"), "callers").value)
    """
    assert run(script, EFT_LIBJIT=library, USED=32) == "--gpu-name=sm_80 0"


def test_the_command_shows_clears_and_carries_the_cache(run, tmp_path):
    def command(*words):
        program = os.environ.get("EFT_TEST_PROGRAM", Path(__file__).parents[2] / "build/bin/eft")
        environment = {"EFT_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run([program, "cache", *words], env=environment, capture_output=True, text=True)
        return done.returncode or done.stdout.split()[2:6]

    script = """
        kernel = eft.autotune([eft.Config({"BLOCK": 4}), eft.Config({"BLOCK": 8})], [])(increment)
        kernel[blocks](on("cuda"), 3)
        print(len(kernel.configs_timings))
    """
    assert run(script) == "2" and command() == ["kernels", "2", "winners", "1"]
    assert command("export", tmp_path / "winners") == []
    assert command("clear") == ["kernels", "0", "winners", "0"]
    assert command("import", tmp_path / "winners") == []
    assert run(script, GPUSIM_DRIVER="12.4") == "0" and command() == ["kernels", "1", "winners", "1"]
    assert [command("import", __file__), command("export"), command("empty")] == [1, 2, 2]


def test_a_kernel_can_ask_about_its_target(simulate):
    script = """
        import eft, eft.language as tl, numpy as np
        from eft.language.target_info import cuda_capability_geq, is_cuda

        @eft.jit
        def ask(out):
            is_ampere = tl.target_info.cuda_capability_geq(8)
            tl.store(out, 100 * is_cuda() + 10 * cuda_capability_geq(7, 5) + is_ampere)

        for name in "cpu", "cuda:0", "cuda:1":
            ask[(1,)](out := eft.to_device(np.zeros(1, np.int32), name))
            print(out.numpy()[0], end=" ")
        print(is_cuda(), cuda_capability_geq(7, 5), cuda_capability_geq(8), tl.target_info.is_hip())
    """
    assert simulate(script, GPUSIM_DEVICES="sm_75,sm_86") == "0 110 111 True True False False"
