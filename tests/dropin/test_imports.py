"""`import triton` gives eft: however it was asked for, in every child process, and not otherwise."""

import pytest

DOUBLED = "3.9.0 999000"


@pytest.fixture
def rival(python):
    """Another package named triton, with its metadata, ahead of site-packages."""
    python.write("rival/triton/__init__.py", "__version__ = '3.1.0'")
    python.write("rival/triton/only_in_rival.py", "")
    python.write("rival/triton-3.1.0.dist-info/METADATA", "Name: triton\nVersion: 3.1.0\n")
    python.path.insert(0, python.folder / "rival")


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "eft", "doubling.py"],
        ["-m", "eft", "-m", "doubling"],
        ["-m", "eft", "-c", "import doubling; print(doubling.report())"],
        ["-c", "import eft; eft.install(); eft.install(); import doubling; print(doubling.report())"],
    ],
)
def test_each_way_in_runs_a_kernel(python, rival, arguments):
    assert python.run(*arguments) == [DOUBLED]


def test_a_script_sees_what_it_would_under_python(python):
    script = python.write(
        "folder/script.py",
        """
        import sys
        print(__name__, __file__, __spec__, sys.argv, sys.path[0], sys.flags.optimize)
        sys.exit(7)
        """,
    )
    plain = python.attempt("-O", script, "-m", "two words")
    under_eft = python.attempt("-O", "-m", "eft", script, "-m", "two words")
    assert (under_eft.returncode, under_eft.stdout, under_eft.stderr) == (7, plain.stdout, "")


@pytest.mark.parametrize("arguments", [[], ["-I", "doubling.py"]])
def test_misuse_exits_with_2(python, arguments):
    result = python.attempt("-m", "eft", *arguments)
    assert result.returncode == 2 and "eft" in result.stderr


def test_importing_eft_alone_changes_nothing_and_needs_nothing(python, rival):
    program = """if True:
        import sys, eft
        print(sorted({"torch", "triton", "numpy"} & set(sys.modules)))
        print("libcuda" in open("/proc/self/maps").read())
        import triton
        print(triton.__version__)
    """
    assert python.run("-c", program) == ["[]", "False", "3.1.0"]


def test_install_after_triton_says_what_to_do(python, rival):
    result = python.attempt("-c", "import triton, eft; eft.install()")
    assert "already imported" in result.stderr and "python -m eft" in result.stderr


def test_starting_up_imports_no_part_of_eft(python):
    assert python.drop_in("import sys; print([name for name in sys.modules if 'eft' in name])") == [
        "['_eft_hook']"
    ]


def test_triton_and_eft_share_their_objects(python, rival):
    program = """
        import importlib, importlib.util
        import eft, triton
        from triton.language.extra.cuda.libdevice import tanh
        from triton.runtime.driver import driver

        for name in ("language", "language.core", "language.math", "runtime.jit", "runtime.autotuner",
                     "runtime.cache", "testing", "tools.tensor_descriptor"):
            module = importlib.import_module(f"triton.{name}")
            assert module is importlib.import_module(f"eft.{name}") and module.__spec__.name == f"eft.{name}"
        assert triton.jit is eft.jit and tanh is eft.language.extra.cuda.libdevice.tanh
        assert driver.active.get_current_target() == triton.runtime.driver.active.get_current_target()
        print(triton.__version__, eft.__version__ == triton.__eft_version__)
        print([importlib.util.find_spec(f"triton.{name}") for name in ("only_in_rival", "runtime.nothing")])
    """
    assert python.drop_in(program) == ["3.9.0 True", "[None, None]"]


def test_libraries_read_our_metadata_and_installers_the_disk(python, rival):
    program = """
        from importlib import metadata
        print(metadata.version("triton"))
        print([found.version for found in metadata.distributions(name="triton", path=["rival"])])
    """
    assert python.drop_in(program) == ["3.9.0", "['3.1.0']"]


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork", "subprocess"])
def test_children_inherit_it(python, rival, method):
    program = """
        import multiprocessing, subprocess, sys

        def report():
            import doubling
            return doubling.report()

        if __name__ == "__main__":
            import eft
            eft.install()
            print(report(), flush=True)
            if sys.argv[1] == "subprocess":
                subprocess.run([sys.executable, "doubling.py"], check=True)
            else:
                with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                    print(pool.apply_async(report).get(60))
    """
    assert python.run(python.write("parent.py", program), method) == [DOUBLED, DOUBLED]


def test_the_users_sitecustomize_still_runs(python):
    python.write("own/sitecustomize.py", "print('customized'); MINE = True")
    python.path.append(python.folder / "own")
    lines = python.drop_in("import doubling, sitecustomize; print(sitecustomize.MINE, doubling.report())")
    assert lines[-2:] == ["customized", f"True {DOUBLED}"]


def test_a_sitecustomize_put_ahead_of_ours_does_not_turn_it_off(python):
    python.write("own/sitecustomize.py", "")
    program = """
        import os, subprocess, sys
        os.environ["PYTHONPATH"] = "own:" + os.environ["PYTHONPATH"]
        subprocess.run([sys.executable, "doubling.py"], check=True)
    """
    assert python.drop_in(program) == [DOUBLED]


def test_a_torch_with_other_internals_still_imports(python):
    python.write("torch/__init__.py", "")
    python.write("torch/_dynamo.py", "")
    result = python.attempt("-m", "eft", "-c", "import torch._dynamo; print('imported')")
    assert result.stdout == "imported\n" and "eft could not adapt torch._dynamo" in result.stderr


def test_notebook_cells_define_and_redefine_kernels(python):
    pytest.importorskip("IPython")
    program = """
        from IPython.core.interactiveshell import InteractiveShell

        kernel = "@triton.jit\\ndef fill(out):\\n    tl.store(out + tl.arange(0, 4), {})"
        launch = "out = numpy.zeros(4, 'i4'); fill[(1,)](out); print(out)"
        shell = InteractiveShell.instance()
        for cell in ("import eft; eft.install()", "import numpy, triton, triton.language as tl",
                     kernel.format(5), launch, kernel.format(6), launch):
            shell.run_cell(cell).raise_error()
    """
    assert python.run(python.write("notebook.py", program)) == ["[5 5 5 5]", "[6 6 6 6]"]


def test_what_is_out_of_scope_says_so(python):
    program = """
        import importlib.util, pytest

        with pytest.raises(ImportError, match="leaves out AMD's GPUs"):
            import triton.language.extra.hip
        print(importlib.util.find_spec("triton.profiler"))

        import triton.profiler as proton
        from triton.experimental import gluon
        from triton.experimental.gluon import language as gl
        from triton.experimental.gluon.language.nvidia.hopper import tma
        from triton.language.core import _aggregate

        LAYOUT = gl.BlockedLayout([1], [32], [4], [0])

        @gluon.jit
        def kernel(x, N: gl.constexpr):
            gl.store(x, N)

        with pytest.raises(NotImplementedError, match=r"program.py:\\d+: kernel needs Gluon"):
            kernel[(1,)](None, 1)
        with pytest.raises(NotImplementedError, match="triton.profiler.start needs Proton"):
            proton.start()
    """
    assert python.drop_in(program) == ["None"]


def test_a_module_made_from_its_spec_is_whole(python):
    program = """
        from importlib.util import find_spec, module_from_spec

        spec = find_spec("triton.language.extra.libdevice")
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        print(module.rsqrt.__name__)
    """
    assert python.drop_in(program) == ["rsqrt"]


def test_the_old_matmul_model_ranks_and_prunes(python):
    script = """
import numpy as np, triton
from triton.ops.matmul_perf_model import early_config_prune, estimate_matmul_time

for m in 16, 8192:
    print(min((16, 128), key=lambda block: estimate_matmul_time(m, 8192, 4096, block, 128, 32, num_warps=4)))
configs = [triton.Config({"SPLIT_K": split}) for split in (1, 4)]
print(*(len(early_config_prune(configs, {"A": np.zeros(1, dtype)})) for dtype in ("int8", "float16")))
"""
    assert python.run("-m", "eft", "-c", script) == ["16", "128", "1 2"]
