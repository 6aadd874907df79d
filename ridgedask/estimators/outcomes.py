"""What passes between the steps of an estimator's `fit`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ridgedask.errors import RidgeDaskWarning
from ridgedask.fitting.job import Fit
from ridgedask.fitting.validation.search import SearchJob, Selection
from ridgedask.linalg.imputed import Gaps
from ridgedask.model import Array
from ridgedask.planning.schedule import Schedule


@dataclass(frozen=True)
class Outcome:
    """A fit, with the attributes and warnings that are particular to its estimator.

    Gaps may leave it with other `rows`, and so another `form`, than were planned. If it `is_suspect`, X is
    searched for a huge value.
    """

    fit: Fit
    attributes: dict[str, Any] = field(default_factory=dict)
    warnings: list[RidgeDaskWarning] = field(default_factory=list)
    gaps: Gaps | None = None
    rows: int | None = None
    form: str | None = None
    is_suspect: bool = False


@dataclass(frozen=True)
class Searching:
    """The steps of a search. `run` also gives the scores of each kernel, or of the one linear model.

    `plain(kernel, alpha)` is the estimator that fits one such choice.
    """

    job: SearchJob
    run: Callable[[SearchJob], tuple[Selection, list[Array]]]
    describe: Callable[[SearchJob, Selection, list[Array]], Outcome]
    plain: Callable[[int, float], Any]

    def prepared(self, schedule: Schedule | None = None) -> "Prepared":
        return Prepared(schedule or self.job.schedule, lambda: self.describe(self.job, *self.run(self.job)), self)


@dataclass(frozen=True)
class Prepared:
    """A fit that is checked and scheduled."""

    schedule: Schedule
    run: Callable[[], Outcome]
    searching: Searching | None = None
