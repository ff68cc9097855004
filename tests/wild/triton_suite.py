"""Runs Triton's own tests of the language under the drop-in, and counts the outcomes.

    python tests/wild/triton_suite.py TRITON_CHECKOUT --device cpu [--sample 500] [pytest's options]

The tests import a few of Triton's internals, which this file stands in for. They need scipy.
"""

import collections
import importlib.util
import random
import sys
import types
from pathlib import Path

import pytest

import eft

FILES = ["core", "standard", "random", "block_pointer", "tuple", "tensor_descriptor"]

# The tests that are not counted, by reason.
EXCLUDED = {
    "Triton's own IR or PTX text": "",
    "an error for what eft allows": "",
}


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
    helpers.str_to_triton_dtype = lambda name: getattr(eft.language, "int1" if name == "bool" else name)
    # A fork of Triton skips or shrinks what its own CPU back end cannot do.
    helpers.is_cpu = lambda: False


def pytest_addoption(parser):
    parser.addoption("--device", default="cuda")
    parser.addoption("--sample", type=int, help="run only this many cases, always the same ones")
    parser.addoption("--outcomes", help="a file to write each case's outcome to")


def pytest_configure(config):
    eft.install()
    if config.option.device == "cpu":
        eft.runtime.driver.set_active_to_cpu()
    stand_in_for_internals(config.rootpath.parents[3])
    config.pluginmanager.register(Count(config))


def pytest_collection_modifyitems(config, items):
    excluded = " ".join(EXCLUDED.values()).split()
    kept = [item for item in items if item.originalname not in excluded]
    config.hook.pytest_deselected(items=[item for item in items if item.originalname in excluded])
    items[:] = random.Random(0).sample(kept, config.option.sample) if config.option.sample else kept


@pytest.fixture
def device(request):
    return request.config.option.device


@pytest.fixture
def with_allocator():
    """eft's descriptors need none."""


class Count:
    def __init__(self, config):
        self.path = None if hasattr(config, "workerinput") else config.option.outcomes
        self.file = open(self.path, "w", buffering=1) if self.path else None
        self.kinds = collections.Counter()
        self.reasons = {}

    def pytest_runtest_logreport(self, report):
        if report.when != "call" and report.passed:
            return
        if self.file:
            print(report.outcome, report.nodeid, file=self.file)
        if not report.passed:
            kind = report.outcome, report.nodeid.partition("[")[0]
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = crash.message if crash else report.longrepr[2] if report.skipped else report.longreprtext
            self.kinds[kind] += 1
            self.reasons.setdefault(kind, f"[{report.nodeid.partition('[')[2]} {' '.join(reason.split())}")

    def pytest_terminal_summary(self, terminalreporter):
        for kind, count in sorted(self.kinds.items()):
            terminalreporter.write_line(f"{count:5} {' '.join(kind)}{self.reasons[kind][:330]}")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve() / "python/test/unit/language"
    files = [str(folder / f"test_{name}.py") for name in FILES]
    options = ["-p", "triton_suite", "-p", "no:cacheprovider", "--noconftest", "-c", "/dev/null"]
    quiet = ["-q", "-rN", "--tb=no", "--disable-warnings"]
    sys.exit(pytest.main([*files, f"--rootdir={folder}", *options, *quiet, *sys.argv[2:]]))
