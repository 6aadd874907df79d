import pytest

from ridgedask.sources import failures
from tests.support.reference import random_problem


@pytest.fixture
def problem():
    return random_problem(60, 8)


@pytest.fixture
def no_pauses(monkeypatch):
    """A failed read is tried as often as ever, but at once."""
    monkeypatch.setattr(failures, "PAUSES", (0.0,) * len(failures.PAUSES))
