import pytest

from ranvier.training import loop


@pytest.fixture
def single_steps(monkeypatch):
    """Make the loop come back to Python after every step."""
    monkeypatch.setattr(loop, "CALL_SECONDS", 0)
