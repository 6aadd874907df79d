"""What a fit did, and how far it can be trusted."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

from ridgedask.methods.base import TOLERANCE
from ridgedask.model import Diagnostics
from ridgedask.reporting.sheet import Rows, Sheet, listed
from ridgedask.units import counted, format_bytes

GAPS = (
    "{in_X:,} in X and {in_y:,} in y; rows dropped: {rows_dropped:,}; empty features set aside: "
    "{features_set_aside:,}; empty targets: {targets_set_aside:,}"
)


@dataclass(frozen=True)
class Effort:
    """The reading behind a model."""

    passes: int = 0
    chunk_reads: int = 0
    bytes_read: int = 0
    seconds: float = 0.0
    y_bytes_read: int = 0

    def __add__(self, other: "Effort") -> "Effort":
        return Effort(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True, repr=False)
class Report(Sheet):
    """What a fit did and how far it can be trusted, as given by an estimator's `report_`.

    Attributes
    ----------
    form, solver : str
        "primal" or "dual", and the solver whose result was kept.
    steps, warnings : list of str
        The factorisations and refinements in order, and the text of the fit's warnings.
    error : float
        An estimate of the relative error of the worst target's coefficients. For "cg" it is an upper bound.
    condition : float
        An estimate of the condition number of the scaled matrix that was factorised. For "cg" it is an upper bound.
    rank : int or None
        The rank of X, centred if there is an intercept. It is None where the fit cannot tell: after "cg" or an exact
        kernel fit, and if X may be rank-deficient after a fit in tiles or from float32 products.
    constant_columns, constant_targets : list of int
        The positions of the features and of the targets that do not vary.
    targets_without_signal : int
        With an alpha for each target, how many did best at the largest alpha, and no better there than a constant.
    n_samples, passes : int
        The numbers of rows that were used, and of passes over X.
    chunk_reads, bytes_read, y_bytes_read : int
        The chunks and the bytes read of X, and the bytes read of any y, weights and groups that are not in memory.
    seconds : float
        How long the work took.
    categories : dict of str to list of str
        The levels of each one-hot encoded column.
    gaps : dict of str to int
        Unless missing="raise", counts of the NaN in X and y, and of the rows and columns that were left out for them.
    samples_lost : dict of str to int
        How many samples of each input `align` left out.
    """

    form: str
    solver: str
    steps: list[str]
    condition: float
    error: float
    rank: int | None
    constant_columns: list[int]
    n_samples: int
    passes: int
    chunk_reads: int
    bytes_read: int
    seconds: float
    warnings: list[str]
    categories: dict[str, list[str]] = field(default_factory=dict)
    gaps: dict[str, int] = field(default_factory=dict)
    samples_lost: dict[str, int] = field(default_factory=dict)
    y_bytes_read: int = 0
    constant_targets: list[int] = field(default_factory=list)
    targets_without_signal: int = 0

    @property
    def _constant(self) -> Collection[int]:
        """The constant columns as they are held, without making a list of them."""
        held: Collection[int] = vars(self)["constant_columns"]
        return held

    def _with(self, **fields: Any) -> Self:
        """As `dataclasses.replace`, which would make the list of constant columns."""
        return type(self)(**vars(self) | fields)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        unbounded: dict[str, Any] = {name: math.inf for name in ("condition", "error") if fields[name] is None}
        return super().from_dict(fields | unbounded)

    def _rows(self) -> Rows:
        escalation = f" (steps: {', '.join(self.steps)})" if len(self.steps) > 1 else ""
        reading = f"{counted(self.passes, 'pass', 'passes')} over X, {format_bytes(self.bytes_read)}"
        reading += f", and {format_bytes(self.y_bytes_read)} of y" * bool(self.y_bytes_read)
        rank = "unknown" if self.rank is None else f"{self.rank:,}"
        error, condition = ("at most", "under") if self.solver == "cg" else ("about", "about")
        rows = [
            ("solver", f"{self.form}, {self.solver}{escalation}"),
            ("accuracy", f"relative error {error} {self.error:.0e}, condition number {condition} {self.condition:.0e}"),
            (
                "rank",
                f"{rank}, from {counted(self.n_samples, 'sample')}",
            ),
            ("constant columns", listed(self._constant) or "none"),
            ("work", f"{reading}, {self.seconds:.3g} s" if self.passes else "solved from a summary"),
        ]
        rows += [("one-hot", f"{name!r}: {listed([*map(repr, levels)])}") for name, levels in self.categories.items()]
        if self.constant_targets:
            rows.append(("constant targets", listed(self.constant_targets)))
        if self.targets_without_signal:
            best = "best at the largest alpha, where the fit is no better than a constant"
            rows.append(("no signal", f"{counted(self.targets_without_signal, 'target')}, {best}"))
        if self.samples_lost:
            lost = ", ".join(f"{count:,} of {role}" for role, count in self.samples_lost.items() if count)
            rows.append(("aligned", f"samples left out: {lost or 'none'}"))
        if self.gaps:
            rows.append(("gaps", GAPS.format(**self.gaps)))
        return rows + [("warning", text) for text in self.warnings]


def _list_constant_columns(report: Report) -> list[int]:
    """The positions of the features that do not vary."""
    held = report._constant
    vars(report)["constant_columns"] = held = held if isinstance(held, list) else list(held)
    return held


# This field keeps the fit's compact set until it is first read, since the list may outgrow the memory limit.
Report.constant_columns = property(  # type: ignore[assignment]
    _list_constant_columns, lambda report, columns: vars(report).update(constant_columns=columns)
)


def accuracy_message(diagnostics: Diagnostics) -> str | None:
    if diagnostics.error <= TOLERANCE:
        return None
    if diagnostics.error >= 1:
        return f"The coefficients may be wrong: their error cannot be bounded. {diagnostics.remedy}"
    return f"The coefficients may have a relative error of about {diagnostics.error:.0e}. {diagnostics.remedy}"


def describe_fit(form: str, found: Diagnostics, n_samples: int, effort: Effort, warnings: list[str]) -> Report:
    constant: Any = found.constant_columns
    numbers = float(found.condition), float(found.error), found.rank and int(found.rank), constant
    report = Report(form, found.solver, found.steps, *numbers, n_samples, **vars(effort), warnings=warnings)
    return report._with(constant_targets=(found.spreads == 0).nonzero()[0].tolist())
