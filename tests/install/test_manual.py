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
# On these pages each example is a whole program. Elsewhere one may use names that it does not define.
WHOLE = {"README.md", "cpu.md", "layers.md", "ops.md", "python-api.md", "runtime.md"}


def examples(language, pages):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in pages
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


@pytest.mark.parametrize("code", examples("python", [page for page in PAGES if page.name in WHOLE]))
def test_a_python_program_runs(code, tmp_path):
    run_python(code, tmp_path)


@pytest.mark.parametrize("code", examples("python", [page for page in PAGES if page.name not in WHOLE]))
def test_a_python_fragment_parses_and_names_only_what_eft_has(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "eft":
            exec(ast.unparse(node), {})
        elif isinstance(node, ast.Attribute) and re.fullmatch(r"eft(\.\w+)+", ast.unparse(node)):
            eval(ast.unparse(node), {"eft": eft})


@pytest.mark.parametrize("code", examples("c", PAGES))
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
