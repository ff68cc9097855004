"""What libraries use of Triton besides launching a kernel."""

import os
import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def named_as_out_of_scope():
    manual = (HERE.parents[1] / "docs/drop-in.md").read_text()
    section = manual.partition("### Out of scope")[2].partition("\n#")[0]
    return [name for quoted in re.findall(r"`([^`]+)`", section) for name in quoted.split()]


def test_every_public_name_is_offered_or_named_in_the_manual(python):
    if "EFT_TEST_TRITON" not in os.environ:
        pytest.skip("EFT_TEST_TRITON names no folder with Triton 3.9")
    python.path.insert(0, os.environ["EFT_TEST_TRITON"])
    excluded = named_as_out_of_scope()
    version, *names = python.run(HERE / "public_names.py", *excluded)
    assert [version] == python.drop_in("import triton; print(triton.__version__)") and len(names) > 500
    lacking = python.run("-m", "eft", HERE / "public_names.py", "--lacking", *names)
    assert [name for name in lacking if not name.endswith(tuple(f".{each}" for each in excluded))] == []


SCALE = """
    import numpy as np, pytest, triton, triton.language as tl

    @triton.jit
    def scale(x, n, factor, BLOCK: tl.constexpr, KIND: tl.constexpr = tl.float32):
        at = tl.arange(0, BLOCK)
        tl.store(x + at, tl.load(x + at, at < n).to(KIND) * factor, at < n)
"""


def test_tritons_dispatch_can_be_repeated_to_compile_ahead(python):
    pytest.importorskip("torch")
    program = """
    import torch
    from triton.runtime.jit import compute_cache_key

    x = torch.ones(33)
    kernels, keys, target, backend, bind = scale.device_caches[x.device]

    def key(*args):
        return compute_cache_key(keys, *bind(*args, BLOCK=32, num_warps=2)[1:])

    print(key(x, 16, 2.0) == key(x, 32, 3.0), len({key(x, 16, 2.0), key(x[1:], 16, 2.0), key(x, 1, 2.0)}))
    options, signature, constants, attrs = scale._pack_args(backend, {}, *bind(x, 32, 2.0, 32))
    print(list(signature.values()), attrs[0,], attrs[2,])
    compiled = scale.compile(scale.ASTSource(scale, signature, constants, attrs), target, vars(options))
    compiled[(1,)](x, 32, 2.0)
    launched = scale[(1,)](x, 4, 3.0, 32)
    (cache,) = scale.device_caches.values()
    print(x[3:5].tolist(), list(cache[0].values()) == [launched])
    scale.device_caches.clear()
    print(scale[(1,)](x, 4, 3.0, 32) is launched)
    """
    assert python.drop_in(SCALE + program) == [
        "True 3",
        "['*fp32', 'i32', 'fp32', 'constexpr', 'constexpr'] [['tt.divisibility', 16]] []",
        "[6.0, 2.0] True",
        "False",
    ]


def test_a_forked_child_compiles_ahead(simulate):
    """As Helion's tuner has it do, to be able to kill a compile that hangs."""
    program = """
    import os
    from triton.runtime.jit import find_paths_if, get_iterable_path

    x = eft.to_device(np.ones(8, np.float32), "cuda:0")
    scale[(1,)](x, 8, 2.0, 8)
    kinds = ["*fp32", "i32", "fp32", "constexpr", "constexpr"]
    fixed = find_paths_if(kinds, lambda _, kind: kind == "constexpr")
    constants = {path: get_iterable_path([x, 8, 2.0, 16, tl.float16], path) for path in fixed}
    if not os.fork():
        source = scale.ASTSource(scale, dict(zip(scale.arg_names, kinds)), constants)
        print(scale.compile(source).name, flush=True)
        os._exit(0)
    print(os.wait()[1], x.numpy()[0])
    """
    assert simulate("\n    import eft; eft.install()" + SCALE + program).split() == ["scale", "0", "2.0"]


def test_a_library_may_complete_compiled_kernels(python):
    """Unsloth reads `metadata` in the constructor, unless the class has what old versions of torch need."""
    assert python.drop_in("import triton; print(triton.compiler.CompiledKernel.num_ctas)") == ["1"]


def test_another_process_preloads_what_a_hook_was_told(python):
    program = """
    import sys

    x = np.ones(9, np.float32)[1:]
    if len(sys.argv) == 1:
        tell = lambda compile, **_: print(compile["specialization_data"])
        triton.knobs.runtime.jit_post_compile_hook = tell
        scale[(1,)](x, 6, 2.0, 8, tl.float16, num_warps=2)
    else:
        print(scale.preload(sys.argv[1]) is scale[(1,)](x, 6, 5.0, 8, tl.float16, num_warps=2), x[0])
    """
    (data,) = python.drop_in(SCALE + program)
    assert python.drop_in(SCALE + program, data) == ["True 5.0"]


def test_warm_ups_assemble_on_an_executor(python):
    program = """
    from concurrent.futures import ThreadPoolExecutor

    x = np.ones(8, np.float32)
    with ThreadPoolExecutor(2) as pool:
        with triton.AsyncCompileMode(pool, ignore_errors=True):
            good, bad = [scale.warmup(x, 8, 2.0, block, grid=(1,)) for block in (8, -1)]
        print(good.result() is scale[(1,)](x, 8, 2.0, 8), good.name, bad.result(ignore_errors=True))
        with pytest.raises(triton.CompilationError), triton.AsyncCompileMode(pool):
            scale.warmup(x, 8, 2.0, -1, grid=(1,))
    """
    assert python.drop_in(SCALE + program) == ["True scale None"]


def test_launch_hooks_surround_each_launch(python):
    program = """
    x = np.ones(8, np.float32)
    scale.launch_metadata = lambda grid, kernel, arguments: {"n": arguments["n"]}
    report = lambda launch: print(launch.get()["name"], launch.get()["n"], x[0])
    triton.knobs.runtime.launch_enter_hook.add(report)
    triton.knobs.runtime.launch_exit_hook = report
    scale[(1,)](x, 5, 2.0, 8)
    """
    assert python.drop_in(SCALE + program) == ["scale 5 1.0", "scale 5 2.0"]


def test_a_knob_turns_fusion_off(python):
    program = """
    triton.knobs.language.default_fp_fusion = False
    print("fma" in scale.warmup(np.ones(8, np.float32), 8, 2.0, 8, grid=(1,)).asm["ir"])
    """
    assert python.drop_in(SCALE + program) == ["True"]  # A product that is fused already fuses with nothing.


def test_code_for_tritons_builder_fails_only_where_it_is_used(python):
    program = """
    @tl.core.builtin
    def special(x, _semantic=None): ...

    @triton.jit
    def kernel(x):
        special(x)

    with pytest.raises(triton.CompilationError, match="special, which is written against Triton's"):
        kernel[(1,)](1)
    """
    assert python.drop_in(SCALE + program) == []


def test_a_kernel_with_index_assertions_is_assembled_before_its_first_launch(simulate, tmp_path):
    program = """
    import os, numpy as np, eft
    eft.install()
    import triton, triton.language as tl
    from triton.compiler import compiler

    @triton.jit(debug=True)
    def gather(x, indices, n):
        index = tl.load(indices + tl.arange(0, 8))
        tl.device_assert(index < n, "index out of bounds")
        tl.store(x + 8 + tl.arange(0, 8), tl.load(x + index))

    compiler.caller.set(compiler.Caller(only_runs=True, checks_sizes=True))
    source = compiler.ASTSource(gather, {"x": "*i32", "indices": "*i32", "n": "i32"})
    compiled = triton.compile(source)
    compiler._assemblers().shutdown()
    before = os.listdir(os.environ["EFT_DUMP"])
    x = eft.to_device(np.arange(16, dtype=np.int32), "cuda:0")
    compiled[(1,)](x, eft.to_device(np.full(8, 3, np.int32), "cuda:0"), 8)
    added = set(os.listdir(os.environ["EFT_DUMP"])) - set(before)
    print(*(sum(name.endswith(".ptx") for name in names) for names in (before, added)), x.numpy()[15])
    """
    (tmp_path / "dump").mkdir()
    assert simulate(program, EFT_DUMP=tmp_path / "dump") == "2 0 3"
