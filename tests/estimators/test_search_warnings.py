"""What a search says about scores that would mislead. Any warning that a test does not expect fails it."""

import numpy as np
import pytest
from sklearn.model_selection import KFold

import ridgedask as rd

pytestmark = pytest.mark.filterwarnings("error:The best R²", "ignore::ridgedask.GridEdgeWarning")


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kind", [rd.RidgeCV, rd.KernelRidgeCV])
def test_sorted_rows_give_a_negative_r2_and_the_advice_to_shuffle(kind):
    x = np.linspace(0, 3, 60)[:, None]
    y = np.exp(x[:, 0])
    with pytest.warns(rd.RidgeDaskWarning, match=r"R² is negative.*KFold\(shuffle=True\), or --shuffle"):
        model = kind(cv=5, fit_intercept=True).fit(x, y)
    assert f"({model.best_score_:.2g})" in model.report_.warnings[-1]
    assert kind(cv=KFold(shuffle=True, random_state=0), fit_intercept=True).fit(x, y).best_score_ > 0.5
    assert kind(cv=5, scoring="neg_mean_squared_error").fit(x, y).best_score_ < 0


@pytest.mark.parametrize("cv", [None, KFold(shuffle=True, random_state=0)])
def test_shuffling_is_not_advised_where_it_would_change_nothing(cv):
    random = np.random.default_rng(0)
    with pytest.warns(rd.RidgeDaskWarning, match=r"R² is negative.*their own mean\.$"):
        rd.RidgeCV(cv=cv, scoring="r2").fit(random.standard_normal((40, 8)), random.standard_normal(40))
