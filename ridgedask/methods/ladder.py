"""Escalation: try the cheap way first, and move to a more accurate one only if it falls short."""

import traceback
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from ridgedask.errors import MemoryLimitError, SingularError

State = TypeVar("State")
Found = TypeVar("Found")

# Plans the next state from the present one, and returns the work that makes it, or None if that would not help.
# It raises MemoryLimitError if the work does not fit. The work must not refer to the present state, whose memory
# it takes over.
Stage = Callable[[State], Callable[[], State] | None]


class Ladder(Generic[State]):
    """A `state`, such as a matrix to solve with, and the stages that may replace it, of rising cost and accuracy.

    `refusal` says why the latest stage that did not fit was passed over.
    """

    def __init__(self, state: State, stages: Iterable[Stage[State]]) -> None:
        self.state, self._stages, self.refusal = state, list(stages), ""

    def climb(
        self,
        attempt: Callable[[], Found],
        accept: Callable[[Found], bool],
        may_climb: Callable[[], bool] = lambda: True,
    ) -> Found:
        """The first attempt that is accepted, or else the last. A SingularError counts as falling short."""
        while True:
            try:
                found = attempt()
            except SingularError as error:
                if not may_climb() or (work := self._next()) is None:
                    raise
                # An error from a task lies in a cycle with Dask's frames, which would keep the failed factor alive.
                traceback.clear_frames(error.__traceback__)
                error.__traceback__ = None
            else:
                if accept(found) or not may_climb() or (work := self._next()) is None:
                    return found
                del found
            del self.state
            self.state = work()

    def _next(self) -> Callable[[], State] | None:
        while self._stages:
            try:
                if (work := self._stages.pop(0)(self.state)) is not None:
                    return work
            except MemoryLimitError as refused:
                self.refusal = str(refused)
        return None

    def remedy(self, stage: str, otherwise: str) -> str:
        return does_not_fit(stage, self.refusal) if self.refusal else otherwise


def does_not_fit(stage: str, refusal: object) -> str:
    return f"{stage} would help, but it does not fit. {refusal}"
