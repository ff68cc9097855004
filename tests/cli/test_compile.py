"""`eft compile`: its options reach the PTX, and what it refuses it explains."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

KERNELS = Path(__file__).with_name("specimens.py")
WIDEN = ("widen", "*fp16:16,*fp32:16,i32:16,1024")
MATMUL = ("matmul", "*fp16:16,*fp16:16,*fp32:16,i32:16,64")


@pytest.fixture
def attempt(eft):
    def run(kernel, signature, *options):
        return eft("compile", KERNELS, kernel, "--signature", signature, "--target", "sm_80", *options)

    return run


@pytest.fixture
def output(attempt):
    def run(*words):
        result = attempt(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def parameter_count(ptx):
    return re.search(r"\.entry \w+\s*\((.*?)\)", ptx, re.DOTALL)[1].count(".param")


def test_ptx_has_the_kernels_name_target_and_run_time_parameters(output):
    ptx = output(*WIDEN)
    assert ".target sm_80" in ptx and ".entry widen" in ptx and parameter_count(ptx) == 3
    assert ptx.splitlines()[0].endswith("entry=widen threads=128 dynamic_shared_bytes=0")


def test_only_known_divisibility_allows_vector_accesses(output):
    assert ".v4." in output(*WIDEN)
    assert ".v4." not in output("widen", "*fp16, *fp32, i32, 1024")


def test_the_ptx_is_right_for_arguments_that_overlap(output):
    ptx = output(*WIDEN)
    assert ptx.rindex("ld.global") < ptx.index("bar.sync") < ptx.index("st.global")


def test_a_kernel_that_must_spill_hides_its_constants_from_any_assembler(output):
    assert "%smid" not in output(*WIDEN)
    assert "%smid" in output("widen", "*fp16:16, *fp32:16, i32:16, 262144")  # 512 elements for each thread.


def test_warps_and_stages_shape_the_launch(output):
    def launch(*options):
        return dict(re.findall(r"(\w+)=(\d+)", output(*MATMUL, *options).splitlines()[0]))

    assert launch("--num-warps=8")["threads"] == "256"
    shared = [int(launch("--num-stages", stages)["dynamic_shared_bytes"]) for stages in "24"]
    assert shared[1] - shared[0] == 2 * (2 * 64 * 64 * 2)  # Two more stages, each of two fp16 blocks.


@pytest.mark.parametrize(
    "target, driver, written, newest_isa, multiplier",
    [
        ("sm_61", "10.2", "sm_61", 6.5, "fma.rn"),
        ("sm_80", "11.0", "sm_80", 7.0, "mma.sync"),
        ("sm_90", "11.8", "sm_90", 7.8, "mma.sync"),
        ("sm_90a", "12.4", "sm_90a", 8.4, "wgmma"),
        ("sm_120", "12.4", "sm_90", 8.4, "mma.sync"),
    ],
)
def test_ptx_suits_the_gpu_and_the_driver(output, target, driver, written, newest_isa, multiplier):
    ptx = output(*MATMUL, "--target", target, "--driver", driver)
    assert f".target {written}\n" in ptx and multiplier in ptx
    assert float(re.search(r"\.version (\S+)", ptx)[1]) <= newest_isa


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
@pytest.mark.parametrize("kernel", [WIDEN, MATMUL])
def test_ptxas_assembles_the_file(output, tmp_path, kernel):
    assert output(*kernel, "-o", "kernel.ptx") == ""
    subprocess.run(["ptxas", "-arch=sm_80", "kernel.ptx", "-o", "kernel.cubin"], cwd=tmp_path, check=True)
    assert kernel[0].encode() in (tmp_path / "kernel.cubin").read_bytes()


def test_ir_needs_no_target(eft):
    ir = eft("compile", KERNELS, "matmul", "--signature", MATMUL[1], "--emit", "ir").stdout
    assert "dot" in ir and "fp32[64,64]" in ir and ".version" not in ir


@pytest.mark.parametrize(
    "entry, printed",
    [
        ("128", "128"),
        ("-7", "-7"),
        ("0x10", "16"),
        ("18446744073709551615", "18446744073709551615"),
        ("25e-2", "0.25"),
        ("-inf", "-inf"),
        ("False", "False"),
        ("None", "None"),
        ("'a, b'", "a, b"),
        ("tl.bfloat16", "bf16"),
        ("(1, (2, 3))", "(1, (2, 3))"),
    ],
)
def test_constexprs_arrive_as_written(attempt, entry, printed):
    result = attempt("show", entry)
    assert (result.returncode, result.stderr) == (0, printed + "\n")


@pytest.mark.parametrize(
    "kernel, signature, count",
    [
        ("apply", "(*fp32,*fp32),None,@triple", 2),
        ("apply", "(*fp32,*fp32),*fp32,@triple", 3),
        ("widen", "*fp16,*fp32,100,128", 2),
        ("copy_block", "tensordesc<fp16[16,32]>,tensordesc<fp16[16,32]>", 8),
    ],
)
def test_each_run_time_leaf_is_a_parameter(output, kernel, signature, count):
    assert parameter_count(output(kernel, signature)) == count


@pytest.mark.parametrize(
    "signature, explanation",
    [
        ("*fp16,*fp32,i32", "no entry for 'BLOCK'"),
        ("*fp16,*fp32,i32,128,4", "more entries"),
        ("*half,*fp32,i32,128", "'half' is not a type"),
        ("*fp16:12,*fp32,i32,128", "power of two"),
        ("*fp16,*fp32,i32:1,128", "write 1 as its whole entry"),
        ("*fp16,*fp32,fp32:16,128", "only pointers and integers"),
        ("*fp16,*fp32,i32,i32:16", "is a constexpr"),
        ("*fp16,*fp32,i32,relu", 'write "relu" for a string'),
        ("*fp16,*fp32,i32,'relu", "not closed"),
        ("*fp16,,i32,128", "expected a type or a value"),
        ("*fp16 *fp32,i32,128", "expected ','"),
        ("*fp16,*fp32,i32,99999999999999999999", "64 bits"),
        ("(" * 100, "nested too deeply"),
    ],
)
def test_a_faulty_signature_is_explained(attempt, signature, explanation):
    result = attempt("widen", signature)
    assert (result.returncode, result.stdout) == (1, "")
    assert explanation in result.stderr and "^" in result.stderr


def test_a_faulty_kernel_gets_file_line_caret_and_hint_and_no_output(attempt, tmp_path):
    result = attempt("widen", "*fp16,*fp32,i32,2000000", "-o", "kernel.ptx")
    place, source, caret, hint = result.stderr.splitlines()
    line = int(re.match(rf"{re.escape(str(KERNELS))}:(\d+): error: ", place)[1])
    assert source.strip() == KERNELS.read_text().splitlines()[line - 1].strip()
    assert caret.index("^") >= source.index("tl.arange") and hint.startswith("hint: ")
    assert result.returncode == 1 and not (tmp_path / "kernel.ptx").exists()


def test_a_missing_kernel_lists_those_that_exist(attempt):
    result = attempt("widden", "")
    assert result.returncode == 1 and "widden" in result.stderr and "copy_block" in result.stderr


def test_files_that_cannot_be_used_are_named(eft, attempt):
    for path in ("missing.py", "."):
        result = eft("compile", path, "kernel", "--signature=", "--emit=ir")
        assert result.returncode == 1 and f"eft: cannot read {path}: " in result.stderr
    result = attempt(*WIDEN, "-o", "missing/kernel.ptx")
    assert result.returncode == 1 and "eft: cannot write missing/kernel.ptx: " in result.stderr


@pytest.mark.parametrize(
    "options, explanation",
    [
        (["--target", "80"], "such as sm_80"),
        (["--target", "sm_35"], "5.0 or newer"),
        (["--driver", "535.104"], "such as 12.4"),
        (["--driver", "9.2"], "10.2 or newer"),
        (["--num-warps", "3"], "power of two"),
        (["--num-stages", "-1"], "--num-stages is a number"),
        (["--emit", "cubin"], "ir or ptx"),
        (["--fast"], "unexpected option '--fast'"),
        (["extra"], "unexpected argument 'extra'"),
        (["-o"], "-o needs a value"),
    ],
)
def test_a_faulty_option_is_explained(attempt, options, explanation):
    result = attempt(*WIDEN, *options)
    assert result.returncode == 2 and explanation in result.stderr and "usage: eft compile" in result.stderr
