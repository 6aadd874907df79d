"""Read the data once, and solve as often as you like."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import ridgedask
from ridgedask.errors import InputError
from ridgedask.estimators.options import MISSING, SOLVERS, one_of
from ridgedask.estimators.running import running
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.missing import Gaps, Observed, pooled, selected
from ridgedask.linalg.moments import GramMoments, Mean, Moments, QRMoments
from ridgedask.methods.summaries import summary_of
from ridgedask.planning.schedule import Schedule
from ridgedask.reporting.sheet import Rows, as_html, as_text
from ridgedask.sources.dataset import Dataset, open_dataset
from ridgedask.sources.labels.features import NAMES, packed_schemas, unpacked_schemas
from ridgedask.sources.labels.matching import are_alike
from ridgedask.sources.labels.schema import Schemas, refuse_unknown
from ridgedask.sources.paths import Location, StorageOptions
from ridgedask.storage.records import Record, write_record
from ridgedask.units import counted


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """All that a ridge fit needs from some rows, in about p² + p t numbers, as given by `summarize`.

    `a + b` is the summary of the rows of both, and `Ridge.fit_summary` solves a summary with any alpha or penalty.
    """

    _moments: Moments
    _y_is_vector: bool
    _schemas: Schemas = (None, None)
    _gaps: Gaps | None = None

    @property
    def kind(self) -> str:
        """What is held: "gram" for XᵀX, or "qr" for a triangular factor, which keeps twice the digits."""
        return self._moments.kind

    @property
    def n_samples(self) -> int:
        """The number of rows that were summarised."""
        return self._moments.rows

    @property
    def n_features(self) -> int:
        """The number of features."""
        return len(self._gaps.in_features if self._gaps else self._moments.xy)

    @property
    def n_targets(self) -> int:
        """The number of targets."""
        return int(self._moments.xy.shape[1])

    @property
    def total_weight(self) -> float:
        """The sum of the rows' weights."""
        return float(self._moments.weight)

    def __add__(self, other: "Summary") -> "Summary":
        if not isinstance(other, Summary):
            return NotImplemented
        for noun, mine, theirs in (
            ("features", self.n_features, other.n_features),
            ("targets", self.n_targets, other.n_targets),
        ):
            if mine != theirs:
                raise InputError(
                    f"Summaries with different numbers of {noun} ({mine:,} and {theirs:,}) cannot be added."
                )
        if self.kind != other.kind:
            raise InputError(
                f'Summaries of different kinds ("{self.kind}" and "{other.kind}") cannot be added. '
                "Make both with the same solver."
            )
        for noun, first, second in zip(("features", "targets"), self._schemas, other._schemas, strict=True):
            if not are_alike(first, second, is_lone_target=noun == "targets" and self.n_targets == 1):
                raise InputError(
                    f"The {noun} of these summaries differ in their names, order, levels or grid, so they cannot be "
                    "added. Give every part the same columns and the same levels."
                )
        schemas = self._schemas[0] or other._schemas[0], self._schemas[1] or other._schemas[1]
        moments, gaps = pooled((self._moments, self._gaps), (other._moments, other._gaps))
        return Summary(moments, self._y_is_vector and other._y_is_vector, schemas, gaps)

    def __radd__(self, other: Any) -> "Summary":
        """So that `sum` works."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def select(self, features: Any) -> "Summary":
        """Keep some of the features, without reading the data again.

        Parameters
        ----------
        features : slice, mask or indices
            The features to keep. Named features keep their names.

        Returns
        -------
        Summary
            The summary of ``X[:, features]``.
        """
        try:
            columns = np.arange(self.n_features)[features if isinstance(features, slice) else np.asarray(features)]
        except IndexError:
            columns = np.empty(0, dtype=int)
        if columns.ndim != 1 or not len(columns):
            raise InputError(
                f"features must pick at least one of the summary's {self.n_features:,} features, by a slice, "
                "a mask of that length, or a list of indices within it."
            )
        moments, gaps = selected(self._moments, self._gaps, columns)
        features_named, targets_named = self._schemas
        schemas = features_named and features_named.narrowed(columns), targets_named
        return Summary(moments, self._y_is_vector, schemas, gaps)

    def save(self, path: Location, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Write the summary as a zarr group, which `load` opens.

        Parameters
        ----------
        path : path or URL
            Where to write it.
        overwrite : bool, default=False
            Whether to replace a summary that is already there. Nothing else is ever replaced.
        storage_options : dict, default=None
            Options that fsspec needs to open a URL, such as credentials.
        """
        moments = self._moments
        values = {"kind": self.kind, "n_samples": self.n_samples, "total_weight": self.total_weight}
        arrays = {"xx": moments.xx, "xy": moments.xy, "yy": moments.yy}
        for name, mean in (("x_mean", moments.x_mean), ("y_mean", moments.y_mean)):
            arrays[name] = np.stack([mean.shift, mean.remainder])
        if gaps := self._gaps:
            values["gaps"] = {"missing": gaps.missing, "rows": gaps.rows}
            observed = np.stack([gaps.observed.weight, gaps.observed.mean.shift, gaps.observed.mean.remainder])
            arrays |= {"x_gaps": gaps.in_features, "y_gaps": gaps.in_targets, "x_observed": observed}
        values |= {} if moments.positive_rows is None else {"positive_rows": moments.positive_rows}
        values |= {"y_is_vector": self._y_is_vector, "written_by": ridgedask.__version__}
        values |= packed_schemas(self._schemas, arrays)
        record = Record("summary", values, arrays)
        write_record(record, path, overwrite, storage_options)

    def _rows(self) -> Rows:
        sizes = (
            counted(self.n_samples, "sample"),
            counted(self.n_features, "feature"),
            counted(self.n_targets, "target"),
        )
        return [("size", ", ".join(sizes)), ("total weight", f"{self.total_weight:,.10g}"), ("kind", self.kind)]

    def __repr__(self) -> str:
        return as_text("Summary", self._rows())

    def _repr_html_(self) -> str:
        return as_html("Summary", self._rows())


def summary_from(record: Record) -> Summary:
    values, arrays = record.values, record.arrays
    known = "kind", "n_samples", "positive_rows", "total_weight", "y_is_vector", "gaps", "written_by"
    refuse_unknown(values, (*known, *NAMES))
    means = Mean(*arrays["x_mean"]), Mean(*arrays["y_mean"])
    kind = {"gram": GramMoments, "qr": QRMoments}[values["kind"]]
    moments = kind(values["n_samples"], values["total_weight"], *means, arrays["xx"], arrays["xy"], arrays["yy"])
    moments, gaps = replace(moments, positive_rows=values.get("positive_rows")), None
    if found := values.get("gaps"):
        observed = Observed(arrays["x_observed"][0], Mean(*arrays["x_observed"][1:]))
        gaps = Gaps(found["missing"], found["rows"], arrays["x_gaps"], arrays["y_gaps"], observed)
    return Summary(moments, values["y_is_vector"], unpacked_schemas(values, arrays), gaps)


def kind_for(solver: Any) -> str:
    if isinstance(solver, str) and solver == "cg":
        raise InputError(
            'solver="cg" needs the rows themselves, so it serves no summary and no partial_fit. Use `fit`.'
        )
    return "qr" if one_of("solver", solver, SOLVERS) in ("qr", "svd") else "gram"


def read_summary(data: Dataset, kind: str, missing: Any, runner: Runner) -> tuple[Summary, Schedule]:
    moments, gaps, schedule = summary_of(data, kind, one_of("missing", missing, MISSING), runner)
    return Summary(moments, data.y.is_vector, data.schemas, gaps), schedule


def summarize(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    solver: str = "auto",
    missing: str = "raise",
    memory_limit: int | str | None = None,
    progress: bool | str = "auto",
) -> Summary:
    """Read the data once, and keep all that is needed to fit it with any alpha.

    It costs n p² flops and one pass over X. A rule for gaps takes a further pass to find them.

    Parameters
    ----------
    X, y : array-like or path
        The features (n, p) and the targets (n,) or (n, t), in any form that `Ridge.fit` takes.
    sample_weight : array-like or path of shape (n,), default=None
        A weight >= 0 for each row.
    solver : {"auto", "cholesky", "qr", "svd"}, default="auto"
        "qr" and "svd" keep a triangular factor in place of XᵀX, which is more accurate on ill-conditioned data.
    missing : {"raise", "drop", "mean"}, default="raise"
        What NaN does, as in `Ridge`. Summaries with the same rule still add up to the summary of all their rows.
    memory_limit : int or str, default=None
        The working memory of each process, as in `Ridge`.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar, as in `Ridge`.

    Returns
    -------
    Summary
        Add it to others, save it, or give it to `Ridge.fit_summary`.

    Examples
    --------
    >>> import ridgedask as rd
    >>> summary = rd.summarize([[0], [1]], [1, 3]) + rd.summarize([[2]], [5])
    >>> rd.Ridge(2.0).fit_summary(summary).coef_
    array([1.])
    """
    kind, data = kind_for(solver), open_dataset(X, y, sample_weight, allow_weightless=True)
    with running(data.sources, memory_limit, progress) as runner:
        return read_summary(data, kind, missing, runner)[0]
