"""Other wordings of each cause, the same errors beside other versions, and texts that only look alike."""

import re
import textwrap
from pathlib import Path

import pytest

from .test_cases import CHANGES


def reports_in(name):
    text = Path(__file__).with_name(name).read_text("utf-8")
    return re.split(r"(?m)^== ", re.sub(r"(?m)^## .*\n", "", text))[1:]


def first_word(report):
    return report.split()[0]


@pytest.mark.parametrize("report", reports_in("wordings.txt"), ids=first_word)
def test_a_wording_gets_its_diagnosis(diagnose, report):
    expected, text = report.split("\n", 1)
    for variant in text, CHANGES["PowerShell"](text):
        found = diagnose(variant)
        assert f"{found['cause']} {found['certainty']}" == expected, (text, found["evidence"])


@pytest.mark.parametrize("report", reports_in("lookalikes.txt"), ids=first_word)
def test_a_lookalike_gives_no_false_certainty(diagnose, report):
    heading, text = report.split("\n", 1)
    expected, *checks = heading.split(" | ")
    found = diagnose(text)
    assert f"{found['cause']} {found['certainty']}" == expected, (text, found["evidence"])
    for sign, words in ((check[0], check[1:]) for check in checks):
        assert words in str(found) if sign == "+" else words not in str(found["evidence"]), text

    saved = CHANGES["colours"](text).replace("\n", "\r\n").encode("utf-16")
    assert diagnose(saved) == found
    assert diagnose(textwrap.indent(text, "> ", lambda line: True)) == found
