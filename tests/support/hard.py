"""Hard problems with known answers, and the verdict on a fit of one."""

import re
import warnings
from dataclasses import dataclass

import numpy as np

import ridgedask as rd
from ridgedask.errors import AccuracyWarning
from tests.support.exact import exact_ridge, qr_ridge
from tests.support.reference import relative_error

NIST_SETS = ("Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Pontius", *(f"Wampler{k}" for k in range(1, 6)))
VERDICTS = WITHIN, EXCUSED, NOT_EXCUSED, SILENT = (
    "within bound",
    "warned, excused",
    "warned, not excused",
    "silent miss",
)


def read_nist(path):
    """X, y, whether there is an intercept, and the certified values with the intercept first."""
    certified = re.findall(r"^\s+B(\d+)\s+(\S+)", path.read_text(), flags=re.MULTILINE)
    table, fit_intercept = np.loadtxt(path, skiprows=60), certified[0][0] == "0"
    x = table[:, 1:]
    if x.shape[1] == 1:
        x = np.vander(x[:, 0], int(certified[-1][0]) + 1, increasing=True)[:, 1:]
    return x, table[:, 0], fit_intercept, np.array([float(value) for _, value in certified])


def correct_digits(coef, intercept, certified):
    """Those of the worst coefficient, from 0 to 15."""
    found = np.append(intercept, coef)[-len(certified) :]
    return float(np.clip(-np.log10(max(np.abs(found / certified - 1).max(), 1e-15)), 0, 15))


def with_spectrum(n, p, condition, random):
    """U Σ Vᵀ (n, p), with singular values that fall evenly in logarithm from 1 to 1 / condition."""
    rank = min(n, p)
    left, right = (np.linalg.qr(random.standard_normal((size, rank)))[0] for size in (n, p))
    return (left * np.geomspace(1, 1 / condition, rank)) @ right.T


def ill_conditioned(condition, n=60, p=8, targets=None, seed=0):
    random = np.random.default_rng(seed)
    x, shape = with_spectrum(n, p, condition, random), () if targets is None else (targets,)
    return x, x @ random.standard_normal((p, *shape)) + 1e-3 * random.standard_normal((n, *shape))


def fit_noting_warning(model, *data):
    """Fit, and return whether that warned about accuracy."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AccuracyWarning)
        model.fit(*data)
    return any(each.category is AccuracyWarning for each in caught)


@dataclass(frozen=True)
class Outcome:
    error: float
    qr_error: float
    warned: bool
    report: object

    @property
    def verdict(self):
        if self.error <= max(100 * self.qr_error, 1e-8):
            return WITHIN
        if not self.warned:
            return SILENT
        return EXCUSED if self.qr_error > 1e-6 else NOT_EXCUSED


class KnownSVD:
    """A tall or wide X with a condition number up to 1e12, whose columns are then scaled by 1e-6 to 1e6."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        short = int(random.integers(3, 13))
        long = short + int(random.integers(2, random.choice([25, 150])))
        self.shape, n, p = ("tall", long, short) if seed % 2 else ("wide", short, long)
        self.condition = 10.0 ** random.integers(0, 13)
        self.scaling = random.choice(["none", "spread", "few"], p=[0.3, 0.5, 0.2])
        powers = random.uniform(-6, 6, p) * {"none": 0, "spread": 1, "few": random.random(p) < 0.2}[self.scaling]
        self.x = with_spectrum(n, p, self.condition, random) * 10.0**powers
        signal = self.x @ (random.standard_normal(p) / 10.0 ** (powers * random.integers(2)))
        self.y = signal + random.choice([0, 1e-6, 1]) * signal.std() * random.standard_normal(n)
        self.alpha = float(random.choice([0, 0, 1e-20, 1e-12, 1e-6, 1]))
        self.fit_intercept = bool(random.integers(2))
        self.coef = exact_ridge(self.x, self.y, self.alpha, fit_intercept=self.fit_intercept)[0]
        self.qr_error = relative_error(qr_ridge(self.x, self.y, self.alpha, self.fit_intercept), self.coef)

    def outcome(self, form):
        model = rd.Ridge(self.alpha, fit_intercept=self.fit_intercept, form=form)
        warned = fit_noting_warning(model, self.x, self.y)
        return Outcome(relative_error(model.coef_, self.coef), self.qr_error, warned, model.report_)


def assert_exact(model, x, y, weights=None, tolerance=1e-8):
    """Each target's coefficients and intercept are those of the model's own objective."""
    y = np.reshape(y, (len(x), -1))
    targets, options = y.shape[1], (model.fit_intercept, model.standardize, model.penalty_factor)
    alphas, intercepts = (np.broadcast_to(each, targets) for each in (model.alpha, model.intercept_))
    for column, alpha, found, intercept in zip(y.T, alphas, model.coef_.reshape(targets, -1), intercepts, strict=True):
        coef, expected = exact_ridge(x, column, alpha, weights, *options)
        # The reference's zeros are limits, so they are only tiny.
        assert np.linalg.norm(found - coef) <= tolerance * np.linalg.norm(coef) + 1e-50
        assert abs(intercept - expected) <= tolerance * (abs(expected) + np.abs(x).mean(axis=0) @ np.abs(coef))
