import pytest


@pytest.fixture
def checked(monkeypatch):
    """The variable is read when a kernel is compiled, so these tests share no kernel with any other."""
    monkeypatch.setenv("EFT_CHECK", "1")
