"""What the eft program does whatever the command. tests/install has `enable` and `disable` at work."""

import pytest

from eft import __version__


def test_the_version_is_the_packages(eft):
    assert eft("--version").stdout == f"eft {__version__}\n"


@pytest.mark.parametrize("command", ["compile", "enable", "disable"])
def test_each_command_is_listed_and_has_help(eft, command):
    assert f"\n  {command} " in eft("--help").stdout
    result = eft(command, "--help")
    assert result.returncode == 0 and result.stdout.startswith(f"usage: eft {command}")


@pytest.mark.parametrize(
    "words, explanation",
    [
        ([], "usage: eft COMMAND"),
        (["compiel"], "no command 'compiel'"),
        (["enable", "now"], "unexpected argument 'now'"),
        (["compile", "file.py"], "KERNEL is missing"),
        (["compile", "file.py", "kernel"], "--signature is missing"),
        (["compile", "file.py", "kernel", "--signature", "i32"], "--target is missing"),
    ],
)
def test_misuse_exits_with_2(eft, words, explanation):
    result = eft(*words)
    assert (result.returncode, result.stdout) == (2, "") and explanation in result.stderr


def test_enable_without_a_python_says_so(eft):
    result = eft("enable")
    assert result.returncode == 1 and "found no Python" in result.stderr
