"""Public data sets against an SVD solution."""

from functools import cache

import dask.array as da
import numpy as np
import pytest

import ridgedask as rd
from tests.support import shared
from tests.support.command import facts, run
from tests.support.reference import relative_error, svd_ridge
from tests.support.stores import write

FORMS = {"diamonds": "primal", "bike": "primal", "wheat": "dual", "gasoline": "dual"}


@cache
def solved(name):
    x, y = getattr(shared, name)()
    coef, intercept = svd_ridge(x, y, 1.0)
    return x, y, coef, x @ coef.T + intercept


def thirds(array):
    return tuple(length // 3 + 1 for length in array.shape)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("name", FORMS)
def test_through_the_command_from_zarr(name, anywhere, tmp_path):
    x, y, coef, fitted = solved(name)
    x_path, y_path, model = write(tmp_path / "x", x, thirds(x)), write(tmp_path / "y", y), tmp_path / "model"
    where = ["--scheduler", anywhere.scheduler.address] if anywhere else []
    plan = facts("fit", x_path, y_path, "-o", model, *where)["plan"]
    run("predict", model, x_path, "-o", tmp_path / "out.npy", *where)
    assert plan["form"] == FORMS[name] and ("2 workers" in plan["runs_on"]) == bool(anywhere)
    assert relative_error(rd.load(model).coef_, coef) <= 1e-8
    assert relative_error(np.load(tmp_path / "out.npy").T, fitted.T) <= 1e-8


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("name", FORMS)
def test_from_dask_arrays(name, anywhere):
    x, y, coef, fitted = solved(name)
    lazy = da.from_array(x, thirds(x))
    model = rd.Ridge().fit(lazy, da.from_array(y, len(y) // 2))
    assert model.form_ == FORMS[name] and ("2 workers" in model.plan_.runs_on) == bool(anywhere)
    assert relative_error(model.coef_, coef) <= 1e-8
    assert relative_error(model.predict(lazy).compute().T, fitted.T) <= 1e-8


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_either_form_gives_the_same_model_of_wheat(form):
    x, y, coef, fitted = solved("wheat")
    model = rd.Ridge(form=form).fit(x, y)
    assert model.form_ == form
    assert relative_error(model.coef_, coef) <= 1e-8
    assert relative_error(model.predict(x).T, fitted.T) <= 1e-8
