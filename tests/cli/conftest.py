import pytest

from tests.support.reference import random_problem
from tests.support.stores import write


@pytest.fixture
def data(tmp_path, monkeypatch):
    """The stores X and y, in the working directory."""
    x, y = random_problem(50, 4)
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "X", x, (20, 4)), write(tmp_path / "y", y)
    return x, y
