"""Whole reports, as they were sent and as terminals, editors and mail would have changed them."""

import html
import json
import random
import re
import textwrap
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("cases")
ROWS = [line.split("\t") for line in (CASES / "expected.tsv").read_text().splitlines() if line[:1].isdigit()]
NAMES = [row[0] for row in ROWS]


def each_line(change):
    return lambda text: "\n".join(change(line) for line in text.split("\n"))


def cut_at(width):
    return each_line(lambda line: "\n".join(line[at : at + width] for at in range(0, len(line), width)))


def coloured(escape):
    return lambda text: re.sub(r"\w+", lambda word: f"{escape}[1;31m{word[0]}{escape}[0m", text)


def encoded(encoding, mark=""):
    return lambda text: (mark + text).encode(encoding)


CHANGES = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    **{
        f"{name} with a mark": encoded(name, "\ufeff")
        for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")
    },
    **{name: encoded(name) for name in ("utf-16-le", "utf-16-be", "utf-32-be")},
    "colours": coloured("\033"),
    "colours, spelled out": coloured("^["),
    **{f"cut at {width}": cut_at(width) for width in (*range(20, 44), 60, 72, 80)},
    "filled": each_line(lambda line: textwrap.fill(line, 50, subsequent_indent="    ")),
    "cut, then quoted": lambda text: textwrap.indent(cut_at(37)(text), "> "),
    "logged": lambda text: textwrap.indent(cut_at(41)(text), "2026-01-02T03:04:05.678Z [rank3]: "),
    "one line": lambda text: " ".join(text.split()),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "typography": lambda text: text.replace("'", "’").replace(":", "：").replace("-", "‑"),
    "capitals": str.upper,
    "HTML": html.escape,
    "JSON": json.dumps,
    "Chinese": lambda text: f"你好，请问这是什么原因？\n```\n{text}```\n谢谢",
    "Chinese in GBK": lambda text: f"你好，请问这是什么原因？\n{text}谢谢".encode("gbk"),
    "French in Latin-1": lambda text: f"Voilà ce que j'obtiens, désolé :\n{text}Merci à vous".encode(
        "latin-1"
    ),
    "PowerShell": lambda text: f"Здравствуйте!\n{cut_at(33)(text)}".replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("name, cause, certainty", [row[:3] for row in ROWS], ids=NAMES)
def test_a_case_gets_its_diagnosis(doctor, diagnose, name, cause, certainty):
    report = diagnose((CASES / name).read_bytes())
    assert (report["cause"], report["certainty"]) == (cause, certainty)
    assert report["evidence"] and report["fix"] and bool(report["question"]) == (certainty == "likely")
    done = doctor(CASES / name)
    assert done.returncode == (cause != "healthy")
    assert done.stdout.decode().startswith(f"Diagnosis: {cause} ({certainty})\n")


@pytest.mark.parametrize("name", NAMES)
def test_how_a_text_travelled_changes_nothing(diagnose, name):
    text = (CASES / name).read_text()
    expected = diagnose(text)
    assert [how for how, change in CHANGES.items() if diagnose(change(text)) != expected] == []


@pytest.mark.parametrize(
    "name, advice",
    [
        ("01", ["nvidia-smi", "driver 525", "TRITON_PTXAS_PATH", "CUDA 11"]),
        ("03", ["driver 525", "580 is the last"]),
        ("07", ["Triton 3.6 or newer", "TRITON_PTXAS_PATH", "12.9"]),
        ("09", ["python3-dev"]),
    ],
)
def test_the_fix_follows_from_the_versions(diagnose, name, advice):
    report = diagnose(next(CASES.glob(f"{name}*")).read_bytes())
    assert [words for words in advice if words not in f"{report['question']} {report['fix']}"] == []


@pytest.mark.parametrize(
    "text, real, impossible",
    [
        ("torch 2.4.1+cu{}", "118", ["12", "1181", "333333333"]),
        ("The NVIDIA driver on your system is too old (found version {})", "11080", ["1108", "110800000"]),
        ("ptxas: NVIDIA (R) Ptx optimizing assembler\nCuda compilation tools, release {}", "11.8", ["118.1"]),
    ],
)
def test_a_cuda_that_cannot_be_is_not_believed(diagnose, text, real, impossible):
    assert "CUDA 11.8" in " ".join(diagnose(text.format(real))["evidence"])
    for number in impossible:
        assert diagnose(text.format(number)) == diagnose(text.format("?"))


@pytest.mark.parametrize("found, cuda", [(6050, "6.5"), (7050, "7.5"), (9020, "9.2")])
def test_the_oldest_drivers_are_read_from_torchs_complaint(diagnose, found, cuda):
    report = diagnose(f"The NVIDIA driver on your system is too old (found version {found})")
    assert f"CUDA {cuda}" in " ".join(report["evidence"])


def test_any_bytes_get_an_answer(diagnose):
    rng = random.Random(0)
    texts = [(CASES / name).read_bytes() for name in NAMES]
    for text in (
        b"",
        b"\xff",
        b"\xff\xfe\0",
        b"\0" * 99,
        b"\033[",
        b"\033]",
        b"[rank",
        b"9" * 9999,
        rng.randbytes(99999),
    ):
        assert diagnose(text)["cause"] == "unknown"
    for _ in range(50):
        pieces = [text[rng.randrange(len(text)) :][: rng.randrange(80)] for text in rng.choices(texts, k=20)]
        assert diagnose(b"".join(pieces))["fix"]


def test_an_error_is_found_at_the_end_of_a_long_log(diagnose):
    log = "step 470 loss 2.3051 lr 0.0003 tokens/s 535.10\n" * 20000
    report = diagnose(log + (CASES / NAMES[0]).read_text())
    assert (report["cause"], report["certainty"]) == ("driver-too-old", "likely")


@pytest.mark.parametrize("words", [["absent.txt"], ["."], ["-", "-"], ["--jsno"], ["--json=yes"]])
def test_misuse_exits_with_2(doctor, words):
    done = doctor(*words)
    assert (done.returncode, done.stdout) == (2, b"") and b"usage: eft doctor" in done.stderr
