import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ridgedask as rd
from tests.support.exact import exact_ridge
from tests.support.hard import NIST_SETS, correct_digits, read_nist
from tests.support.shared import shared_path


@pytest.mark.slow
@pytest.mark.parametrize("name", NIST_SETS)
def test_nist_digits_in_small_chunks_and_any_order(finely_cut, name):
    x, y, fit_intercept, certified = read_nist(shared_path(f"nist/{name}.dat"))
    rows, best = np.arange(len(x)), correct_digits(*exact_ridge(x, y, 0, fit_intercept=fit_intercept), certified)
    for order, chunk in ((rows, 7), (rows[::-1], 16), (np.random.default_rng(0).permutation(rows), 3)):
        model = rd.Ridge(0, fit_intercept=fit_intercept).fit(da.from_array(x[order], (chunk, -1)), y[order])
        assert correct_digits(model.coef_, model.intercept_, certified) >= best - 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_weights_cost_a_large_residual_no_digits(container):
    x, y, _, certified = read_nist(shared_path("nist/Wampler5.dat"))
    # Equal weights leave the solution as it is, but their products round.
    model = rd.Ridge(0).fit(container(x), y, np.full(len(x), 0.3))
    assert correct_digits(model.coef_, model.intercept_, certified) >= 14


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_prostate_gives_the_published_coefficients(form):
    table = pd.read_csv(shared_path("prostate/prostate.data"), sep="\t", index_col=0)
    published = json.loads(shared_path("prostate/expected.json").read_text())
    features, y, train = table[published["terms"][1:]], table["lpsa"].to_numpy(), (table["train"] == "T").to_numpy()
    x = ((features - features.mean()) / features.std()).to_numpy()

    plain = rd.Ridge(0, form=form).fit(x[train], y[train])
    assert_array_equal(np.append(plain.intercept_, plain.coef_).round(3), published["ls"]["coef"])
    assert np.square(plain.predict(x[~train]) - y[~train]).mean().round(3) == published["ls"]["test_mse"]
    # This alpha gives five degrees of freedom. The published slopes are known to agree only to 0.0021.
    ridge = rd.Ridge(23.9989, form=form).fit(x[train], y[train])
    assert_allclose(ridge.coef_, published["ridge"]["coef"][1:], rtol=0, atol=0.003)
