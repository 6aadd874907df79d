from fractions import Fraction

import numpy as np

from ridgedask.linalg.gradient import GradientAccumulator, ShiftedModel
from tests.support.reference import random_problem

exact = np.vectorize(Fraction, otypes=[object])


def test_the_gradient_keeps_its_digits_where_float64_cancels():
    x, y = random_problem(50, 4, targets=1)
    design = np.column_stack([x, np.ones(50)])
    coef = np.linalg.lstsq(design, design @ np.arange(1.0, 6.0)[:, None] + 1e-9 * y)[0]
    y = design @ coef + 1e-9 * y
    accumulator = GradientAccumulator(ShiftedModel(np.zeros(4), np.zeros(1), np.abs(design).mean(axis=0), coef))
    accumulator.add(x[:20], y[:20], None)
    accumulator.add(x[20:], y[20:], None)
    expected = (exact(design).T @ (exact(y) - exact(design) @ exact(coef))).astype(float)
    plain = design.T @ (y - design @ coef)
    assert np.abs(accumulator.result().value - expected).max() < 1e-4 * np.abs(plain - expected).max()
