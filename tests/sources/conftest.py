import pytest

from ridgedask.sources import retries
from tests.support.reference import random_problem


@pytest.fixture
def problem():
    return random_problem(60, 8)


@pytest.fixture
def no_pauses(monkeypatch):
    """A failed read is tried as often as ever, but at once."""
    monkeypatch.setattr(retries, "PAUSES", (0.0,) * len(retries.PAUSES))
