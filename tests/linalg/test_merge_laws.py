import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ridgedask.linalg.accumulate import SlabBuffer, summary_accumulator
from tests.support.reference import random_problem

kinds = pytest.mark.parametrize("kind", ["gram", "qr"])


def summary_of(kind, x, y, weights, slab=4):
    accumulator = summary_accumulator(kind, x.shape[1], y.shape[1], SlabBuffer())
    for start in range(0, len(x), slab):
        accumulator.add(*(None if each is None else each[start : start + slab] for each in (x, y, weights)))
    return accumulator.result()


def assert_summarises(moments, x, y, weights):
    both = np.hstack([x, y]).astype(np.longdouble)
    mean = np.average(both, axis=0, weights=weights)
    both -= both[weights.argmax()]
    both -= np.average(both, axis=0, weights=weights)
    expected, p = ((both.T * weights) @ both).astype(float), x.shape[1]
    gram, norms = moments.as_gram(), np.sqrt(expected.diagonal())
    assert (np.abs(np.hstack([gram.xx, gram.xy]) - expected[:p]) <= 1e-12 * np.outer(norms[:p], norms)).all()
    assert_allclose(gram.yy, expected.diagonal()[p:], rtol=1e-12)
    assert_allclose(np.append(gram.x_mean.value, gram.y_mean.value), mean.astype(float), rtol=1e-14, atol=1e-13)
    assert gram.weight == pytest.approx(weights.sum(), rel=1e-14)


@pytest.mark.mostly_slow(quick=1)
@kinds
@given(
    seed=st.integers(0, 999),
    cuts=st.lists(st.integers(0, 30), max_size=6),
    targets=st.sampled_from([1, 17]),
    offset=st.sampled_from([0, 1e9]),
    decades=st.sampled_from([0, 6]),
)
def test_any_split_merged_in_any_tree_gives_the_one_summary(kind, seed, cuts, targets, offset, decades):
    random = np.random.default_rng(seed)
    x, y = random_problem(30, 4, targets, seed, offset)
    x[:, 2] = 0.1
    weights = 10 ** random.uniform(-decades, decades, 30) * (random.random(30) < 0.7)
    parts = [
        summary_of(kind, x[rows], y[rows], weights[rows]) for rows in np.split(random.permutation(30), sorted(cuts))
    ]
    while len(parts) > 1:
        parts.append(parts.pop(random.integers(len(parts))) + parts.pop(random.integers(len(parts))))
    assert parts[0].rows == 30
    assert_summarises(parts[0], x, y, weights)


@pytest.mark.mostly_slow(quick=1)
@kinds
@given(counts=st.lists(st.integers(0, 4), min_size=2, max_size=12).filter(any))
def test_a_weight_of_k_is_k_copies(kind, counts):
    x, y = random_problem(len(counts), 3)
    copies = np.repeat(x, counts, axis=0), np.repeat(y, counts, axis=0)
    assert_summarises(summary_of(kind, x, y, np.array(counts, dtype=float)), *copies, np.ones(sum(counts)))
    assert_summarises(summary_of(kind, *copies, None), x, y, np.array(counts, dtype=float))


@kinds
def test_weights_that_grow_along_a_trend_do_not_cancel(kind):
    x, y = random_problem(40, 3)
    x[:20] += 1e8
    weights = np.geomspace(1e-30, 1e30, 40)
    assert_summarises(summary_of(kind, x, y, weights, slab=2), x, y, weights)


@kinds
def test_merging_and_selecting_leave_their_inputs_alone(kind):
    x, y = random_problem(12, 4)
    summary = summary_of(kind, x, y, None)
    assert_summarises(summary + summary, x, y, np.full(12, 2.0))
    assert_summarises(summary.select(np.array([3, 0])), x[:, [3, 0]], y, np.ones(12))
    assert_allclose(summary.about_origin().as_gram().xx, x.T @ x, rtol=1e-13)
    assert_summarises(summary, x, y, np.ones(12))
