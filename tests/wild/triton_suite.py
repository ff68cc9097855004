"""Runs Triton's own tests of the language under the drop-in, and counts the outcomes.

    python tests/wild/triton_suite.py TRITON_CHECKOUT --device cpu [--sample 500] [pytest's options]

The tests import a few of Triton's internals, which this file stands in for. They need scipy.
"""

import collections
import importlib.util
import random
import re
import sys
import types
from pathlib import Path

import pytest

import eft

FILES = ["core", "standard", "random", "block_pointer", "tuple", "tensor_descriptor"]

# These count neither way. Every case still runs, since most check their numbers first.
READS_TEXT = re.compile(r"asm\b|ptx|ttg?ir|llir")  # In the statement that failed.
READS_ONLY_TEXT = ["test_enable_fp_fusion", "test_override_arch", "test_value_specialization"]
WANTS_AN_ERROR = [
    "test_atomic_unsupported_type",
    "test_tensor_descriptor_reduce",
    "test_tma_load_block_shape_err",
    "test_tma_store_block_shape_err",
]


def stand_in_for_internals(checkout):
    import triton

    def load(name):
        path = checkout / "python" / f"{name.replace('.', '/')}.py"
        spec = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]

    ptxas = types.SimpleNamespace(version="13.0")
    triton.knobs = types.SimpleNamespace(nvidia=types.SimpleNamespace(ptxas=ptxas))
    sys.modules["eft.runtime.jit"].type_canonicalisation_dict = {}
    eft.runtime.errors.InterpreterError = type("InterpreterError", (Exception,), {})
    load("triton.tools.mxfp")
    helpers = load("triton._internal_testing")
    helpers.str_to_triton_dtype = lambda name: getattr(eft.language, eft.runtime.arrays.dtype_name(name))
    # A fork of Triton skips or shrinks what its own CPU back end cannot do.
    helpers.is_cpu = lambda: False


def pytest_addoption(parser):
    parser.addoption("--device", default="cuda")
    parser.addoption("--sample", type=int, help="run only this many cases, always the same ones")


def pytest_configure(config):
    eft.install()
    if config.option.device == "cpu":
        eft.runtime.driver.set_active_to_cpu()
    stand_in_for_internals(config.rootpath.parents[3])
    config.pluginmanager.register(Count())


def pytest_collection_modifyitems(config, items):
    if config.option.sample:
        items[:] = random.Random(0).sample(items, config.option.sample)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    report.verdict = "skipped by the test" if report.skipped else report.outcome
    if report.failed:
        statement = (
            str(call.excinfo.traceback.cut(path=item.path)[0].statement) if call.when == "call" else ""
        )
        if item.originalname in READS_ONLY_TEXT or READS_TEXT.search(statement):
            report.verdict = "excluded: Triton's IR or PTX text"
        elif item.originalname in WANTS_AN_ERROR and "DID NOT RAISE" in str(call.excinfo.value):
            report.verdict = "excluded: an error for what eft allows"
    return report


@pytest.fixture
def device(request):
    return request.config.option.device


@pytest.fixture
def with_allocator():
    """eft's descriptors need none."""


class Count:
    """Of cases by verdict and test, with the first reason for each."""

    def __init__(self):
        self.totals, self.kinds, self.reasons = collections.Counter(), collections.Counter(), {}

    def pytest_runtest_logreport(self, report):
        if report.when != "call" and report.passed:
            return
        verdict = getattr(report, "verdict", "failed")  # A worker that crashed gave none.
        self.totals[verdict] += 1
        if not report.passed:
            kind = verdict, report.nodeid.partition("[")[0].rpartition(":")[2]
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = crash.message if crash else report.longrepr[2] if report.skipped else report.longreprtext
            self.kinds[kind] += 1
            self.reasons.setdefault(kind, " ".join(reason.split())[:200])

    def pytest_terminal_summary(self, terminalreporter):
        for kind, count in sorted(self.kinds.items()):
            terminalreporter.write_line(f"{count:5} {', '.join(kind)}: {self.reasons[kind]}")
        for verdict, count in sorted(self.totals.items()):
            terminalreporter.write_line(f"{count:5} in all {verdict}")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve() / "python/test/unit/language"
    files = [str(folder / f"test_{name}.py") for name in FILES]
    options = ["-p", "triton_suite", "-p", "no:cacheprovider", "--noconftest", "-c", "/dev/null"]
    quiet = ["-q", "-rN", "--tb=no", "--disable-warnings"]
    sys.exit(pytest.main([*files, f"--rootdir={folder}", *options, *quiet, *sys.argv[2:]]))
