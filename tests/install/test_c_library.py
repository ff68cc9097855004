"""The C library as `cmake --install` leaves it."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# `optimize` and `format` are also names inside the library.
PROGRAM = """
#include <eft.h>
#include <cstdio>
extern "C" int optimize() { return 0; }
extern "C" int format() { return 0; }
int main() {
    eft_device *device;
    eft_kernel *kernel;
    const char *source = "import triton\\n@triton.jit\\ndef f(x):\\n    triton.language.store(x, 7)\\n";
    const uint32_t grid[] = {1, 1, 1};
    int x = 0;
    eft_value argument = {&x};
    if (eft_device_get("cpu", &device) ||
        eft_compile(device, nullptr, source, "f", "*i32", nullptr, &kernel) ||
        eft_launch(kernel, nullptr, grid, &argument, 1))
        std::puts(eft_last_error());
    std::printf("%d %s", x, eft_version());
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(user LANGUAGES CXX)
find_package(eft REQUIRED)
add_executable(program program.cpp)
target_link_libraries(program PRIVATE eft::static)
"""


def run(*command, **variables):
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", ROOT / "build", "--prefix", prefix)
    return next(prefix.rglob("libeft.a")).parent


@pytest.mark.parametrize("library, table", [("libeft.so", "--dynamic"), ("libeft.a", "--extern-only")])
def test_exactly_what_the_header_declares_is_exported(libraries, library, table):
    declared = re.findall(r"^EFT_API [^(]*?(\w+)\(", (ROOT / "include/eft.h").read_text(), re.MULTILINE)
    exported = re.findall(
        r"^\w+ \w (\S+)$", run("nm", table, "--defined-only", libraries / library), re.MULTILINE
    )
    assert sorted(exported) == sorted(declared) and all(name.startswith("eft_") for name in exported)


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_a_cpp_program_builds_with_pkg_config(libraries, tmp_path, kind):
    def ask(*options):
        return run("pkg-config", *options, "eft", PKG_CONFIG_PATH=str(libraries / "pkgconfig")).split()

    flags = ask("--cflags", "--libs")
    if kind == "static":
        flags = [flag.replace("-left", "-l:libeft.a") for flag in ask("--cflags", "--libs", "--static")]
    source, program = tmp_path / "program.cpp", tmp_path / "program"
    source.write_text(PROGRAM)
    run("c++", "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", source, "-o", program, *flags)
    search = {"LD_LIBRARY_PATH": str(libraries)} if kind == "shared" else {}
    assert run(program, **search).split() == ["7", *ask("--modversion")]


def test_the_cmake_package_has_the_static_library(libraries, tmp_path):
    (tmp_path / "program.cpp").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-Deft_DIR={libraries}/cmake/eft")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/program").startswith("7 ")


def test_the_examples_pass_on_a_gpu(gpu):
    assert "ok" in run(ROOT / "tests/install/examples.sh", ROOT / "build", gpu.name)
