"""Correct digits on NIST's regression sets, and the verdicts on problems built from a known SVD.

From the repository's root, with the `test` extra:  python -m benchmarks.accuracy [PROBLEMS]
"""

import sys
import warnings
from collections import Counter
from itertools import product
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import ridgedask as rd
from ridgedask.planning import sweep
from tests.support.exact import exact_ridge
from tests.support.hard import NIST_SETS, VERDICTS, WITHIN, KnownSVD, correct_digits, read_nist
from tests.support.shared import DATA

ORDERS, CHUNK_ROWS = 10, (3, 7, 100)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def nist_row(path: Path) -> tuple[str, str, str, str]:
    x, y, fit_intercept, certified = read_nist(path)
    random = np.random.default_rng(0)
    orders = [np.arange(len(x)), *(random.permutation(len(x)) for _ in range(ORDERS - 1))]
    ours, passes = [], []
    for order, rows in product(orders, CHUNK_ROWS):
        with pytest.MonkeyPatch.context() as patch:
            # Otherwise data this small would be one slab of one task, whatever its chunks.
            small = {"RUN_SECONDS": 1e-9, "PARALLEL_SECONDS": 0, "OVERHEAD_SHARE": 1, "PANEL_BYTES": 1}
            for name, value in (small | {"SLAB_BYTES": 1, "SLAB_LINES": rows}).items():
                patch.setattr(sweep, name, value)
            model = rd.Ridge(0, fit_intercept=fit_intercept).fit(da.from_array(x[order], (rows, -1)), y[order])
        ours.append(correct_digits(model.coef_, model.intercept_, certified))
        passes.append(model.report_.passes)
    with warnings.catch_warnings(action="ignore"):
        peers = [Ridge(0, fit_intercept=fit_intercept).fit(x[order], y[order]) for order in orders]
    theirs = [correct_digits(peer.coef_, peer.intercept_, certified) for peer in peers]
    exact = correct_digits(*exact_ridge(x, y, 0, fit_intercept=fit_intercept), certified)
    return f"{exact:.1f}", f"{min(ours):.1f}", str(max(passes)), f"{min(theirs):.1f}"


def print_nist() -> None:
    if not (DATA / "nist").exists():
        print("../shared/data/nist is absent, so the NIST sets are skipped.")
        return
    print_header("set", "exact arithmetic", "ridgedask", "most passes", "scikit-learn")
    for name in NIST_SETS:
        print_row(name, *nist_row(DATA / "nist" / f"{name}.dat"))


def print_known_svd(count: int) -> None:
    problems = [KnownSVD(seed) for seed in range(count)]
    print_header("form", "X", *VERDICTS, "within bound, with a warning", "worst error with no warning")
    for form, shape in product(("primal", "dual"), ("tall", "wide")):
        outcomes = [each.outcome(form) for each in problems if each.shape == shape]
        tally = Counter(each.verdict for each in outcomes)
        cautious = sum(each.warned and each.verdict == WITHIN for each in outcomes)
        worst = max(each.error for each in outcomes if not each.warned)
        print_row(form, shape, *(tally[verdict] for verdict in VERDICTS), cautious, f"{worst:.0e}")


if __name__ == "__main__":
    print_nist()
    print_known_svd(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
