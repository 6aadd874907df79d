"""A mixed model's variance components and its largest coefficients, as the tables that `fit` and `inspect` print."""

from typing import Any

import numpy as np

from ridgedask.methods.variances.results import Variances
from ridgedask.sources.labels.features import names_of
from ridgedask.units import counted

MOST_TARGETS, MOST_TABLES, MOST_COEFFICIENTS = 50, 3, 10
HEADINGS = {
    "alpha": "alpha",
    "edf": "edf",
    "residual_variance": "residual var",
    "coef_variance": "coef var",
    "heritability": "heritability",
    "log_likelihood": "log likelihood",
    "gcv": "GCV",
}


def _table(title: str, headings: list[str], rows: list[tuple[str, Any]]) -> str:
    """Each row is a name, on the left, and its numbers."""
    cells = [["", *headings], *([name, *(f"{each:.6g}" for each in numbers)] for name, numbers in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(["", name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for name, *rest in cells)
    return "\n".join([title, *lines])


def _largest(model: Any, found: Variances, target: int, of: str) -> str:
    linear, schema = model._model().linear, model._schemas[0]
    order = np.argsort(-np.abs(linear.coef[:, target]), kind="stable")[:MOST_COEFFICIENTS]
    values = [np.append(linear.coef[:, target], linear.intercept[target])]
    values += [] if found.deviations is None else [found.deviations[:, target]]
    names = names_of(schema, len(linear.coef)) if schema else None
    rows = [("(intercept)", -1)] * model.fit_intercept + [(repr(names[j]) if names else f"x{j}", j) for j in order]
    title = f"{'Coefficients' if len(order) == len(linear.coef) else 'The largest coefficients'}{of}"
    title += ", with their posterior standard deviations" * (len(values) > 1)
    return _table(title, ["estimate", "std"][: len(values)], [(name, [each[j] for each in values]) for name, j in rows])


def variance_tables(model: Any, found: Variances) -> list[str]:
    count, schema = len(found["alpha"]), model._schemas[1]
    known = schema.column_names() if schema else None
    names = [repr(known[each]) if known else f"target {each}" * (count > 1) for each in range(min(count, MOST_TARGETS))]
    title = "Variance components, "
    title += f"with alpha by {found.criterion.upper()}" if found.criterion else "at the given alpha"
    title += f", of the first {len(names)} of {counted(count, 'target')}" * (count > len(names))
    rows = [(name, [found[each][target] for each in HEADINGS]) for target, name in enumerate(names)]
    tables = [_table(title, [*HEADINGS.values()], rows)]
    if isinstance(model.coef_, np.ndarray):
        tables += [
            _largest(model, found, *each) for each in enumerate(name and f" of {name}" for name in names[:MOST_TABLES])
        ]
        if count > MOST_TABLES:
            tables.append(f"`ridgedask coef` writes the coefficients of all {counted(count, 'target')}.")
    if found.training:
        tables.append("The deviations of predictions need the training X, so the saved model holds a copy of it.")
    return tables
