"""No command harms a user's files or runs them, and each reads a file however it was saved."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import eft as package

SOURCES = {
    "k.py": "import triton\nimport triton.language as tl\nimport unused\nfrom sizes import ONE\n"
    "@triton.jit\ndef k(x):\n    tl.store(x, ONE)\n",
    "sizes.py": "import triton.language as tl\nONE = tl.constexpr(1)\n",
    "unused.py": "TWO = 2\n",
}
COMPILE = ("compile", "k.py", "k", "--signature=*i32", "--target=sm_80")
A, B = "a" * 64, "b" * 64
WINNERS = f"eft winners 1\n{A} 1\n{B} 12\n"


@pytest.fixture
def sources(tmp_path):
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text)
    yield
    assert {name: (tmp_path / name).read_text() for name in SOURCES} == SOURCES


@pytest.fixture
def cache(eft, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "winners").write_text(WINNERS)
    return lambda *words, **variables: eft("cache", *words, EFT_CACHE_DIR="cache", **variables)


def exported(cache):
    return sorted(cache("export", "-").stdout.splitlines()[1:])


@pytest.mark.parametrize("name", SOURCES)
def test_compile_overwrites_no_source_under_any_name(eft, sources, tmp_path, name):
    (tmp_path / "soft.ptx").symlink_to(name)
    for output in name, f"./{name}", tmp_path / name, "soft.ptx":
        result = eft(*COMPILE, "-o", output)
        assert result.returncode == 1 and "would overwrite" in result.stderr
    os.link(tmp_path / name, tmp_path / "hard.ptx")
    assert eft(*COMPILE, "-o", "hard.ptx").returncode == (name != "unused.py")


def test_compile_replaces_an_earlier_output_through_a_link(eft, sources, tmp_path):
    (tmp_path / "old.ptx").write_text("old")
    (tmp_path / "link").symlink_to("old.ptx")
    assert eft(*COMPILE, "-o", "link").returncode == 0
    assert (tmp_path / "old.ptx").read_text() == eft(*COMPILE).stdout


def test_export_overwrites_no_entry(cache, tmp_path):
    cache("import", "winners")
    os.link(tmp_path / f"cache/{A}.winner", tmp_path / "hard")
    for output in f"cache/{B}.winner", "hard":
        assert "would overwrite" in cache("export", output).stderr
    assert exported(cache) == [f"{A} 1", f"{B} 12"]


@pytest.mark.parametrize(
    "saved",
    [
        WINNERS.replace("\n", "\r\n").encode(),
        WINNERS.replace("\n", "\r").encode(),
        WINNERS.rstrip().encode(),
        ("\n" + WINNERS.replace("\n", "\n\n")).encode(),
        WINNERS.replace("\n", " \t\n  ").encode(),
        (WINNERS * 2).encode(),
        *(("\ufeff" + WINNERS).encode(name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")),
    ],
    ids=range(10),
)
def test_import_reads_a_file_however_it_was_saved(cache, tmp_path, saved):
    (tmp_path / "winners").write_bytes(saved)
    assert cache("import", "winners").returncode == 0
    assert exported(cache) == [f"{A} 1", f"{B} 12"]


@pytest.mark.parametrize(
    "saved, explanation",
    [
        (b"", "winners:1: the file does not begin with the heading"),
        (f"{A} 1\n".encode(), "winners:1: the file does not begin with the heading"),
        (f"{WINNERS}\r\n{A[1:]} 1".encode(), "winners:5: this line does not begin with a key"),
        (f"{WINNERS}{A}".encode(), "winners:4: the key is not followed by the index"),
        (f"{WINNERS}{A} 1.5".encode(), "winners:4: the key is not followed by the index"),
        (f"{WINNERS}\0{A} 1".encode(), "winners:4: this line has a NUL"),
        (WINNERS.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        (WINNERS.encode("utf-16")[:-3], "winners:3: the key is not followed by the index"),
        (WINNERS.encode("utf-16") + b"\0\xdc", "begins as UTF-16LE, but is damaged"),
    ],
    ids=range(9),
)
def test_a_faulty_file_is_explained_and_imports_nothing(cache, tmp_path, saved, explanation):
    (tmp_path / "winners").write_bytes(saved)
    result = cache("import", "winners")
    assert result.returncode == 1 and explanation in result.stderr
    assert exported(cache) == []


def test_an_import_that_cannot_be_written_is_taken_back(cache, tmp_path):
    cache("import", "winners")
    (tmp_path / f"cache/{'d' * 64}.winner").mkdir()
    (tmp_path / "winners").write_text(f"eft winners 1\n{A} 2\n{'c' * 64} 3\n{A} 4\n{'d' * 64} 5\n")
    assert cache("import", "winners").returncode == 1
    assert exported(cache) == [f"{A} 1", f"{B} 12"]


@pytest.mark.parametrize("words", [["clear"], ["import", "winners"]], ids=["clear", "eviction"])
def test_only_efts_own_files_are_removed(cache, tmp_path, words):
    folder, key = tmp_path / "cache", "c" * 64
    suffixes = ".kernel.bak", ".kernel.backup", ".kernel~", ".kernels", ".winner.1", ".winner.202601", ""
    others = {key + suffix for suffix in suffixes} | {f"{key.upper()}.kernel", f"{key}0.kernel"}
    own = {f"{key}.kernel", f"{key}.winner.eft-draft-a1B2c3"}
    for name in others | own:
        (folder / name).write_text("text")
    (folder / f"{'d' * 64}.kernel").symlink_to(tmp_path / "winners")
    (folder / f"{'e' * 64}.kernel").mkdir()
    before = set(os.listdir(folder))
    assert cache(*words, EFT_CACHE_MAX_MB=0).returncode == 0
    assert before - set(os.listdir(folder)) == own
    assert (tmp_path / "winners").read_text() == WINNERS


@pytest.mark.parametrize("entry", [None, "", ".", "{}"])
def test_python_imports_nothing_from_the_current_folder(eft, tmp_path, entry):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    for name in "eft", "torch", "sitecustomize", "runpy", "linecache", "glob", "pathlib":
        (tmp_path / f"{name}.py").write_text(f"open('ran-{name}', 'w')")
    folders = [str(Path(package.__file__).parents[1])]
    if entry is not None:
        folders.insert(0, entry.format(tmp_path))
    variables = {"PATH": tmp_path / "venv/bin", "PYTHONPATH": ":".join(folders)}
    assert "was not enabled" in eft("disable", **variables).stdout
    assert "torch is not installed" in eft("doctor", VIRTUAL_ENV=tmp_path / "venv", **variables).stdout
    assert list(tmp_path.glob("ran-*")) == []
