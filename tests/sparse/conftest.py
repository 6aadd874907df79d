import pytest

from ridgedask.linalg import products
from ridgedask.planning import sparse, sweep
from ridgedask.sources.sparse import compressed, memory
from tests.support.sparse import KEPT_AS


@pytest.fixture
def small_sparse_slabs(monkeypatch):
    """Gives small data several tasks, each with several slabs that are still long enough to stay sparse."""
    monkeypatch.setattr(sweep, "run_count", lambda *arguments: 3)
    monkeypatch.setattr(sweep, "PANEL_BYTES", 2**14)
    monkeypatch.setattr(sweep, "SLAB_BYTES", 2**14)
    monkeypatch.setattr(sparse, "MOST_VALUES", 150)
    monkeypatch.setattr(sparse, "MOST_LINES", 110)
    monkeypatch.setattr(products, "BATCH", 100)
    monkeypatch.setattr(compressed, "PIECE", 400)
    monkeypatch.setattr(memory, "CHECKED_AT_ONCE", 101)


@pytest.fixture(params=KEPT_AS)
def kept(request, tmp_path):
    """Turns dense values into each kind of sparse input."""
    return lambda x: KEPT_AS[request.param](x, tmp_path / "x")
