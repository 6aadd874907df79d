"""Every later pass must read what the first one read."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import ridgedask as rd
from ridgedask.linalg.fingerprints import Fingerprint

X = np.random.default_rng(0).standard_normal((60, 30))
Y = X.sum(axis=1) + np.random.default_rng(1).standard_normal(60)
GAPPY = np.where((np.arange(60)[:, None] % 7 == 0) & (np.arange(30) == 3), np.nan, X)
SWAPPED, ALPHAS = [0, 2, 1, *range(3, 60)], [0.1, 1.0, 1e3]
REFUSED = "gave other values in a later pass"


def changing(first, later):
    """Each block has the `later` values from its second reading on."""
    seen = set()

    def block(_, block_info):
        place = tuple(block_info[0]["array-location"])
        values = later if place in seen else first
        seen.add(place)
        return values[tuple(slice(*each) for each in place)]

    return da.from_array(first, 60).map_blocks(block, meta=first[:0])


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("model", "x"),
    [
        (rd.Ridge(form="dual"), X),
        (rd.Ridge(0), X),
        (rd.Ridge(missing="mean"), GAPPY),
        (rd.RidgeCV(ALPHAS, form="primal"), X),
        (rd.RidgeCV(ALPHAS, form="primal", cv=3, scoring="neg_mean_absolute_error"), X),
        (rd.KernelRidge(kernel="rbf", n_components=9, random_state=0), X),
    ],
)
def test_two_rows_that_trade_places_are_refused(model, x):
    with pytest.raises(rd.StoreError, match=f"^X .* {REFUSED}"):
        model.fit(changing(x, x[SWAPPED]), Y)


def test_y_and_the_weights_are_watched_too():
    with pytest.raises(rd.StoreError, match=f"^y .* {REFUSED}"):
        rd.RidgeCV(ALPHAS).fit(X, changing(Y, Y[SWAPPED]))
    with pytest.raises(rd.StoreError, match=f"^sample_weight .* {REFUSED}"):
        rd.Ridge(0).fit(X, Y, changing(Y**2, Y[SWAPPED] ** 2))


def test_a_computed_array_may_round_in_another_way():
    x = X.astype(np.float32)
    model = rd.Ridge(form="dual").fit(changing(x, np.nextafter(x, np.float32(9))), Y)
    np.testing.assert_allclose(model.coef_, rd.Ridge().fit(x, Y).coef_, rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_a_fingerprint_knows_values_and_places_but_not_cuts(scale):
    x, whole = scale * GAPPY, (slice(0, 60), slice(0, 30))
    first = Fingerprint.of(x, *whole)
    windows = (slice(0, 60), slice(0, 11)), (slice(0, 7), slice(11, 30)), (slice(7, 60), slice(11, 30))
    kinds = zip((sparse.csc_array, np.asfortranarray, sparse.csr_array), windows, strict=True)
    in_parts = sum((Fingerprint.of(kind(x[window]), *window) for kind, window in kinds), Fingerprint())
    assert in_parts.cells == first.cells != Fingerprint.of(x[:, :11], *windows[0]).cells
    assert not in_parts.differs_from(first)
    for other in (x[SWAPPED], x[:, ::-1], np.where(X[5, 5] == X, 1.0001 * x, x)):
        assert Fingerprint.of(other, *whole).differs_from(first)
