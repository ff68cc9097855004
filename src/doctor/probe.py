"""What `eft doctor` asks of the active Python. python.c reads the answers, a key and a value to a line.

It is embedded in the program and run with -c, so eft need not be installed there. Its argument is the GPUs'
capabilities. It never imports triton, which may be eft's drop-in, and writes nothing to the disk.
"""

# ruff: noqa: E402
import sys

sys.path[:] = filter(None, sys.path)  # -c adds the current folder, whose files are not to be run.
sys.dont_write_bytecode = True

import glob
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sysconfig

PATIENCE_SECONDS = 120
EXTENSIONS = {"mamba_ssm": "selective_scan_cuda", "causal_conv1d": "causal_conv1d_cuda"}


def answer(key: str, value: object = "") -> None:
    print(f"\n{key}\t" + " ".join(ascii(str(value))[1:-1].replace("\\n", " ").split()), flush=True)


def find_installed(*names: str) -> "tuple[str, str]":
    """The version and the folder of the first of these distributions, or empty strings."""
    for folder in sys.path:
        for name in names:
            for path in glob.glob(os.path.join(glob.escape(folder), f"{name}-[0-9]*-info")):
                return os.path.splitext(os.path.basename(path))[0].split("-")[1], folder
    return "", ""


def output_of(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def load(name: str) -> bool:
    answer("step", f"importing {name}")
    try:
        importlib.import_module(name)
    except Exception as error:
        answer("error", f"import {name}: {type(error).__name__}: {error}")
    return name in sys.modules


def runs_on(target: str, gpu: int) -> bool:
    """PTX runs on every later GPU, and a cubin on those of its own major capability."""
    kind, number = re.findall(r"[a-z]+|\d+", target)[:2]
    return int(number) <= gpu and (kind == "compute" or int(number) // 10 == gpu // 10)


def check_torch(gpus: "list[int]") -> None:
    torch = sys.modules["torch"]
    answer("torch", torch.__version__)
    answer("torch-cuda", torch.version.cuda or "")
    if not gpus:
        return
    if not torch.version.cuda:
        return answer("no-binary", "torch is built without CUDA")
    # Unlike torch.cuda.get_arch_list, this works when torch cannot start the driver.
    targets = (getattr(torch._C, "_cuda_getArchFlags", str)() or "").split()
    left_out = [gpu for gpu in gpus if not any(runs_on(target, gpu) for target in targets)]
    if targets and left_out:
        answer("no-binary", f"torch has code for {' '.join(targets)}, and none for sm_{left_out[0]}")
    elif targets:
        answer("torch-fits")


def check_extensions() -> None:
    for package, extension in EXTENSIONS.items():
        version, _ = find_installed(package)
        if importlib.util.find_spec(extension):
            answer(
                "note", f"{package} {version}: {extension} {'loads' if load(extension) else 'does not load'}"
            )
        elif version:
            answer("note", f"{package} {version}: installed without {extension}")


def check_ptxas(folder: str, version: "tuple[int, ...]", gpu: int) -> None:
    bundled = glob.glob(os.path.join(glob.escape(folder), "triton", "*", "*", "bin", "ptxas*"))
    is_second = gpu >= (90 if version >= (3, 9) else 100) and any("blackwell" in path for path in bundled)
    variable = "TRITON_PTXAS_BLACKWELL_PATH" if is_second and version >= (3, 6) else "TRITON_PTXAS_PATH"
    bundled = [path for path in bundled if path.endswith("ptxas-blackwell" if is_second else "ptxas")]
    for path in filter(None, [os.environ.get(variable), *bundled]):
        release = re.search(r"release (\d+\.\d+)", output_of(path, "--version"))
        if release:
            answer("note", f"Triton assembles with {path}")
            return answer("ptxas", release.group(1))


def check_launcher(version: "tuple[int, ...]") -> None:
    """What Triton needs to build the C code that launches its kernels."""
    compilers = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        answer("no-compiler", f"there is no {' or '.join(compilers)} on PATH")
    headers = sysconfig.get_path("include")
    if not os.path.exists(os.path.join(headers, "Python.h")):
        answer("no-headers", f"there is no Python.h in {headers}")
    folders = [
        os.path.dirname(path)
        for path in re.findall(r"=> (\S*/libcuda\.so\S*)", output_of("/sbin/ldconfig", "-p"))
    ]
    for variable in "TRITON_LIBCUDA_PATH", "LD_LIBRARY_PATH":
        folders += filter(None, os.environ.get(variable, "").split(os.pathsep))
    library = "libcuda.so.1" if version >= (3, 0) else "libcuda.so"
    if not any(os.path.exists(os.path.join(folder, library)) for folder in folders):
        answer("no-libcuda", f"{library} is not where Triton looks for it")


def check_cache() -> None:
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    cache = nearest = os.path.abspath(os.environ.get("TRITON_CACHE_DIR") or f"{home}/.triton/cache")
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK) or not shutil.disk_usage(nearest).free:
        answer("bad-cache", f"Triton cannot write to {cache}")
    elif os.statvfs(nearest).f_flag & os.ST_NOEXEC:
        answer("noexec-cache", f"{cache} is on a noexec mount")


def check_triton(gpus: "list[int]") -> None:
    answer("step", "checking Triton")
    version, folder = find_installed("triton", "pytorch_triton", "triton_nightly")
    if not version:
        return answer("note", "Triton is not installed")
    answer("triton", version)
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    check_ptxas(folder, numbers, max(gpus, default=0))
    if gpus:
        check_launcher(numbers)
        check_cache()


def main(gpus: "list[int]") -> None:
    signal.alarm(PATIENCE_SECONDS)
    answer("note", f"Python {sys.version.split()[0]} at {sys.executable}")
    if "_eft_hook" in sys.modules:
        answer("note", "the drop-in is on, so `import triton` gives eft there")
    check_triton(gpus)
    if not importlib.util.find_spec("torch"):
        answer("note", "torch is not installed")
    elif load("torch"):
        check_torch(gpus)
        check_extensions()
    answer("step", "done")


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1].split()])
