"""Other wordings of each cause, the same errors beside other versions, and texts that only look alike."""

import re
from pathlib import Path

import pytest

from .test_cases import CHANGES

REPORTS = re.split(r"^== ", Path(__file__).with_name("wordings.txt").read_text("utf-8"), flags=re.MULTILINE)[
    1:
]


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report.split()[0])
def test_a_wording_gets_its_diagnosis(diagnose, report):
    expected, text = report.split("\n", 1)
    for variant in text, CHANGES["PowerShell"](text):
        found = diagnose(variant)
        assert f"{found['cause']} {found['certainty']}" == expected, (text, found["evidence"])
