"""Runs a seeded sample of torch's own Inductor tests for CUDA, under eft, and then under Triton those
that did not pass.

    python tests/wild/inductor_suite.py TORCH_CHECKOUT/test [--sample 500] [--jobs 16] [--match REGEX]

Workers take tests from one list. One that dies, or whose GPU context does, fails its test and is replaced.
"""

import argparse
import collections
import faulthandler
import importlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# OpInfo's and flex attention's files are left out, since one of their tests can take minutes.
FILES = """torchinductor torchinductor_dynamic_shapes torchinductor_strided_blocks cuda_repro triton_kernels
    foreach fp8 combo_kernels cooperative_reductions online_softmax""".split()
PATIENCE_SECONDS = 180  # One test compiles C++ for 45 s on a quick host, under either compiler.
FINISHED = 3  # A worker's exit status, once no test is left.

Record = collections.namedtuple("Record", "outcome seconds text")


def import_tests(name):
    """Tests of a slightly older torch use three helpers by their former names."""
    from torch.testing._internal import inductor_utils, triton_utils

    vars(inductor_utils).setdefault("HAS_CUDA", inductor_utils.HAS_CUDA_AND_TRITON)
    vars(inductor_utils).setdefault("HAS_XPU", False)
    vars(triton_utils).setdefault("requires_cuda", triton_utils.requires_cuda_and_triton)
    return importlib.import_module(f"test_{name}")


def choose_tests(options):
    """Each with the precision of products that its own file sets, as it is imported."""
    import torch

    tests = {}
    for name in options.files:
        torch.set_float32_matmul_precision("highest")
        module = import_tests(name)
        precision = torch.get_float32_matmul_precision()
        for kind in vars(module).values():
            if isinstance(kind, type) and issubclass(kind, unittest.TestCase):
                for method in unittest.defaultTestLoader.getTestCaseNames(kind):
                    tests[f"{kind.__module__}.{kind.__name__}.{method}"] = kind, method, precision
    wanted = [name for name in sorted(tests) if ("cpu" in name.lower()) == (options.device == "cpu")]
    sample = random.Random(options.seed).sample(wanted, min(options.sample, len(wanted)))
    return [(name, *tests[name]) for name in sample if options.match.search(name)]


def write_record(file, outcome, seconds, text):
    print(outcome, seconds, text, file=file, flush=True)


def read_record(path):
    outcome, seconds, text = path.read_text().split(" ", 2)
    return Record(outcome, float(seconds), text.strip())


def run_test(kind, method, precision):
    sys.modules["torch"].set_float32_matmul_precision(precision)
    result, start = unittest.TestResult(), time.perf_counter()
    unittest.TestSuite([kind(method)]).run(result)
    seconds = time.perf_counter() - start
    if not result.wasSuccessful():
        return Record("failed", seconds, "".join(text for _, text in result.errors + result.failures)[-3000:])
    return Record("skipped" if result.skipped or result.expectedFailures else "passed", seconds, "")


def work(options):
    sys.path[:0] = [str(options.folder / "inductor"), str(options.folder)]
    for name, *test in choose_tests(options):
        path = options.worker / name.replace("/", "_")[:250]
        try:
            claim = path.open("x")
        except FileExistsError:
            continue
        # A test that crashes or outlasts our patience leaves this record, and then the stack that it was at.
        write_record(claim, "failed", "nan", "Its process ended.")
        faulthandler.enable(claim)
        faulthandler.dump_traceback_later(PATIENCE_SECONDS, file=claim, exit=True)
        record = run_test(*test)
        faulthandler.cancel_dump_traceback_later()
        faulthandler.disable()
        claim.close()
        with path.open("w") as file:
            write_record(file, *record)
        if options.device == "cuda":
            sys.modules["torch"].cuda.synchronize()
            sys.modules["torch"].cuda.empty_cache()
    os._exit(FINISHED)


def run_suite(compiler, options, known):
    """Each test's record. Those that are `known` already are not run."""
    launcher = ["-m", "eft"] if compiler == "eft" else []
    # The second spares each worker half a minute of probing the C++ compiler.
    environment = {
        **os.environ,
        "PYTORCH_TESTING_DEVICE_ONLY_FOR": options.device,
        "TORCHINDUCTOR_VEC_ISA_OK": "1",
    }
    if compiler == "triton":  # Each worker would otherwise start a pool of its own.
        environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        command = [sys.executable, *launcher, *sys.argv, "--worker", folder]
        for name, record in known.items():
            with Path(folder, name).open("w") as file:
                write_record(file, *record)

        def keep_worker(_):
            while True:
                claimed = len(os.listdir(folder))
                done = subprocess.run(command, env=environment, capture_output=True, text=True)
                if done.returncode == FINISHED:
                    return
                if len(os.listdir(folder)) == claimed:
                    raise RuntimeError(f"a worker cannot start:\n{done.stderr[-3000:]}")

        list(pool.map(keep_worker, range(options.jobs)))
        return {path.name: read_record(path) for path in Path(folder).iterdir()}


def report_failures(ours):
    """Before Triton's turn, so that a run that is cut short has still named them."""
    for name, (outcome, _, text) in sorted(ours.items()):
        if outcome == "failed":
            cause = [line for line in text.splitlines() if "Error" in line][-1:] or [text]
            print(f"failed {name}: {cause[0][:200]}")
    times = collections.Counter(
        {name: each.seconds for name, each in ours.items() if each.outcome == "passed"}
    )
    for name, seconds in times.most_common(3):
        print(f"{name} took {seconds:.0f} s of the {PATIENCE_SECONDS} allowed")
    print("Under eft:", dict(collections.Counter(each.outcome for each in ours.values())), flush=True)


def report_differences(ours, theirs):
    expected = [name for name, each in theirs.items() if each.outcome == "passed"]
    missed = [name for name in expected if ours[name].outcome != "passed"]
    for name in sorted(missed):
        print(f"{name} passes only under Triton")
    print(f"{len(expected) - len(missed)} pass under eft, of {len(expected)} that pass under either")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="torch's test folder")
    parser.add_argument("--sample", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", type=re.compile, default="", help="only these names of the sample")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--files", nargs="+", default=FILES, help="of test/inductor, without test_ and .py")
    parser.add_argument("--json", type=Path, help="also write every outcome here")
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options)
    ours = run_suite("eft", options, {})
    report_failures(ours)
    passed = {name: each for name, each in ours.items() if each.outcome == "passed"}
    theirs = run_suite("triton", options, passed)
    if options.json:
        options.json.write_text(json.dumps({"eft": ours, "triton": theirs}))
    report_differences(ours, theirs)
