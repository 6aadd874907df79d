import pytest

from tests.support.reference import random_problem


@pytest.fixture
def problem():
    return random_problem(60, 8)
