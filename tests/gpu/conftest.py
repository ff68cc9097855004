import pytest

from .harness import Memory


@pytest.fixture
def memory(device):
    return Memory(device)
