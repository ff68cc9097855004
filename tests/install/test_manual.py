"""The examples of the README and docs/, and their links."""

import ast
import multiprocessing
import re
import runpy
import subprocess
from pathlib import Path

import pytest

import eft

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    ]


def run_python(code, folder):
    """In a process of its own, from a server that has imported torch once."""
    (folder / "example.py").write_text(code)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    process = context.Process(target=runpy.run_path, args=(str(folder / "example.py"), None, "__main__"))
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(code, tmp_path, monkeypatch):
    """One that imports nothing is a few lines from inside a kernel, and need only parse."""
    monkeypatch.chdir(tmp_path)
    if any(isinstance(statement, (ast.Import, ast.ImportFrom)) for statement in ast.parse(code).body):
        run_python(code, tmp_path)


@pytest.mark.parametrize("code", examples("c"))
def test_a_c_program_runs(code, tmp_path):
    (tmp_path / "example.c").write_text(code)
    flags = [
        "-std=c11",
        "-Wall",
        "-Werror",
        f"-I{ROOT}/include",
        f"-L{ROOT}/build",
        f"-Wl,-rpath,{ROOT}/build",
    ]
    subprocess.run(["cc", "example.c", "-o", "example", *flags, "-left"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "example"], check=True)


def test_the_traced_kernel_is_what_the_compiler_writes(tmp_path):
    kernel = re.search(r"```python\n(.*?)\n\n\nx = ", (ROOT / "docs/start.md").read_text(), re.S)[1]
    (tmp_path / "scale.py").write_text(kernel)
    trace = (ROOT / "docs/architecture.md").read_text().split("## One kernel")[1].split("\n## ")[0]
    command, *excerpts = re.findall(r"```\w*\n(.*?)```", trace, re.S)
    subprocess.run(command.replace("eft ", f"{ROOT}/build/bin/eft "), shell=True, cwd=tmp_path, check=True)
    for excerpt, suffix in zip(excerpts, ["optimized.ir", "scheduled.ir", "ptx"], strict=True):
        (dump,) = tmp_path.glob(f"*.{suffix}")
        assert set(excerpt.splitlines()) - {"  ..."} <= set(dump.read_text().splitlines())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_python_page_has_every_public_name():
    page = (ROOT / "docs/python-api.md").read_text()
    assert [name for name in eft.__all__ if not re.search(rf"`@?(eft\.)?{name}\b", page)] == []
