import json
import os
import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(os.environ.get("EFT_TEST_PROGRAM", Path(__file__).parents[2] / "build/bin/eft")).resolve()


@pytest.fixture
def doctor(tmp_path):
    """Runs `eft doctor` in a scratch folder. Keywords are its whole environment."""

    def run(*words, text=b"", **variables):
        environment = {"PATH": str(tmp_path), **{name: str(value) for name, value in variables.items()}}
        command = [PROGRAM, "doctor", *words]
        return subprocess.run(
            command, input=text, cwd=tmp_path, env=environment, capture_output=True, timeout=200
        )

    return run


@pytest.fixture
def diagnose(doctor, simulator):
    """The JSON for a text, or with none for a simulated machine."""

    def run(text=None, **variables):
        if text is None:
            done = doctor("--json", **{"EFT_LIBCUDA": simulator, **variables})
        else:
            done = doctor("-", "--json", text=text.encode() if isinstance(text, str) else text)
        report = json.loads(done.stdout)
        assert (done.returncode, done.stderr) == (int(report["cause"] != "healthy"), b"")
        for finding in report, *report["also"]:
            is_confirmed = finding["certainty"] == "confirmed"
            assert (bool(finding["decided_by"]), bool(finding["question"])) == (
                is_confirmed,
                not is_confirmed,
            )
        return report

    return run
