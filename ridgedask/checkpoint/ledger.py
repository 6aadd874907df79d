"""A checkpoint belongs to one fit of one data set. In it, each pass and each call is known by all that it is given.

So a pass that depends on an earlier solve is taken up only if that solve gave the same bits.
"""

import logging
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from ridgedask.checkpoint.digests import digest_of, digest_of_data, was_read_as_integers, windows_to_sample
from ridgedask.checkpoint.store import CheckpointFolder, Header
from ridgedask.errors import InputError, StoreError
from ridgedask.graphs.calls import Call
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.runner import Ledger, Runner
from ridgedask.linalg.accumulate import runs_down_columns
from ridgedask.linalg.columns import Block, CoefficientRun, KernelSums, Largest
from ridgedask.linalg.diagonals import ColumnFacts, DiagonalMoments
from ridgedask.linalg.fingerprints import Fingerprint
from ridgedask.linalg.gradient import LongSum
from ridgedask.linalg.missing import Census, Observed
from ridgedask.linalg.moments import GramMoments, Mean, QRMoments
from ridgedask.linalg.scores import ClassSums, ErrorSums, HitSums
from ridgedask.linalg.validation.folds import Parts
from ridgedask.linalg.validation.leave_one_out import LeftOut, Rows
from ridgedask.linalg.validation.rows import RowSums
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.failures import describe
from ridgedask.sources.log import Logged, ReadLog
from ridgedask.sources.views.transformed import Filled

logger = logging.getLogger("ridgedask")
# These names, and the fields of the records, are part of the stored format.
COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
MAPPINGS: dict[str, Any] = {"dict": dict, "parts": Parts}
RECORDS: dict[str, Any] = {
    "block": Block,
    "census": Census,
    "classes": ClassSums,
    "coefficients": CoefficientRun,
    "columns": ColumnFacts,
    "diagonal": DiagonalMoments,
    "errors": ErrorSums,
    "fingerprint": Fingerprint,
    "gradient": LongSum,
    "gram": GramMoments,
    "hits": HitSums,
    "kernel": KernelSums,
    "largest": Largest,
    "left out": LeftOut,
    "log": ReadLog,
    "logged": Logged,
    "mean": Mean,
    "observed": Observed,
    "qr": QRMoments,
    "row sums": RowSums,
    "rows": Rows,
}
# The names that checkpoints have for fields that have been renamed since.
RENAMED: dict[Any, dict[str, str]] = {ColumnFacts: {"scaling": "recipe"}, LeftOut: {"error_estimate": "doubt"}}
# A field that earlier releases stored, and that nothing needs.
RETIRED = "fingerprint"
_NAMES = {kind: name for name, kind in (COLLECTIONS | MAPPINGS | RECORDS).items()}


class _StoredLedger(Ledger):
    def __init__(self, folder: CheckpointFolder, key: str, starts: set[tuple[str, int]]) -> None:
        self._folder, self._key, self._lines = folder, key, list[slice]()
        while (key, self.done) in starts:
            self._lines.append(slice(*folder.read(key, self.done, with_arrays=False)[0]["lines"]))
            self.done = self._lines[-1].stop

    def earlier(self) -> Iterator[tuple[slice, Logged]]:
        for lines in self._lines:
            tree, arrays = self._folder.read(self._key, lines.start, with_arrays=True)
            try:
                result = _rebuilt(tree["result"], arrays)
            except (LookupError, TypeError) as error:
                raise StoreError(
                    f"The checkpoint {self._folder.name} holds a result that this ridgedask does not know "
                    f"({describe(error)}). Upgrade to resume it, or remove it to start again."
                ) from None
            yield lines, result

    def keep(self, lines: slice, result: Logged) -> None:
        arrays: list[Array] = []
        with suppress(_NotStoredError):  # The rows that a kernel fit gathers are read again.
            tree = {"lines": [lines.start, lines.stop], "result": _flattened(result, arrays)}
            self._folder.write(self._key, lines.start, tree, arrays)


def _call_as_key(value: Any) -> Any:
    """A call counts by its function and arguments, so it is known without being computed."""
    # A system's factors refer back to it weakly. That adds nothing, and its repr differs between versions of Python.
    if isinstance(value, weakref.ref):
        return None
    if not isinstance(value, Call):
        return value
    value.key = value.key or digest_of([value.function, value.arguments], _call_as_key)
    return value.key


def _start_as_key(work: Pass) -> Any:
    """Earlier releases summed a sparse X with filled gaps in dense slabs. The sums are the same, so the key is too."""
    was_dense = isinstance(work.x, Filled) and "is_sparse" in getattr(work.start, "keywords", ())
    start: Any = work.start
    return partial(start, is_sparse=False) if was_dense else start


def resume_from(folder: CheckpointFolder, options: dict[str, Any], inputs: dict[str, Source], runner: Runner) -> None:
    """Make the runner's passes keep their results in the folder, and skip what it holds already."""
    earlier, roles = folder.header(), {id(source): role for role, source in inputs.items()}
    # The same windows as before, however the source is cut now.
    windows = {role: windows_to_sample(source) for role, source in inputs.items()} | (
        earlier.windows if earlier else {}
    )
    identity = {name: digest_of(value) for name, value in options.items()}
    identity |= {role: digest_of_data(source, windows[role], runner) for role, source in inputs.items()}
    if earlier is None:
        folder.begin(Header(identity, windows))
    theirs = earlier.identity if earlier else identity
    for role, source in inputs.items():
        if identity[role] != theirs.get(role) and was_read_as_integers(theirs.get(role), source, windows[role], runner):
            # The data is the same, but its passes may have summed gaps. Under another name they are done again.
            identity[role], roles[id(source)] = theirs[role], f"{role} with gaps"
    if differing := sorted(name for name in identity.keys() | theirs.keys() if identity.get(name) != theirs.get(name)):
        raise InputError(
            f"The checkpoint {folder.name} belongs to a fit with another {', '.join(differing)}. Repeat that fit "
            "exactly to resume it, or remove the checkpoint to start again."
        )

    begun: set[str] = set()
    # A search may make thousands of calls, so the folder is not listed again for each.
    inherited = folder.starts()

    def stand_in(value: Any) -> Any:
        return roles.get(id(value)) or runner.executor.shared(value)

    def ledger_for(work: Pass | Call) -> Ledger:
        if isinstance(work, Call):
            return _StoredLedger(folder, _call_as_key(work), inherited)
        beside = [(source, columns) for source, columns, _ in work.companions]
        given = {"axis": work.sweep.axis, "x": work.x, "start": _start_as_key(work), "beside": beside}
        # A pass that takes all lags at once counts its lines in another way.
        key = digest_of(given | ({"lags": work.sweep.lagging.stretches} if work.sweep.lagging else {}), stand_in)
        ledger = _StoredLedger(folder, key, folder.starts())
        # A pass that a fit makes twice finds its own result, which is no resumption.
        if ledger.done and key not in begun:
            share = ledger.done / int(work.sweep.runs[-1])
            logger.warning(f"Resuming: the checkpoint holds {share:.0%} of the pass for {work.sweep.name}.")
        begun.add(key)
        return ledger

    runner.ledger_for = ledger_for


class _NotStoredError(TypeError):
    """A result of a kind that no checkpoint holds."""


def _stored_names(record: Any) -> dict[str, str]:
    return {each.name: each.name for each in fields(record)} | RENAMED.get(record, {})


def _flattened(value: Any, arrays: list[Array]) -> Any:
    """A tree of [name, content] pairs, whose arrays go into `arrays`."""
    if isinstance(value, np.ndarray):
        # The order in memory decides how later products round.
        arrays.append(np.asfortranarray(value) if value.ndim == 2 and runs_down_columns(value) else value)
        return ["array", len(arrays) - 1]
    if value is None or isinstance(value, int | float | str | np.generic):
        return value.item() if isinstance(value, np.generic) else value
    name = _NAMES.get(type(value))
    if name is None:
        raise _NotStoredError(type(value).__name__)
    if name in RECORDS:
        stored = _stored_names(type(value))
        return [name, {stored[field]: _flattened(getattr(value, field), arrays) for field in stored}]
    return [name, [_flattened(each, arrays) for each in (value.items() if name in MAPPINGS else value)]]


def _rebuilt(tree: Any, arrays: list[Array]) -> Any:
    if not isinstance(tree, list):
        return tree
    name, content = tree
    if name == "array":
        return arrays[content]
    if name in RECORDS:
        named = {stored: field for field, stored in _stored_names(RECORDS[name]).items()}
        return RECORDS[name](**{named[key]: _rebuilt(each, arrays) for key, each in content.items() if key != RETIRED})
    return (COLLECTIONS | MAPPINGS)[name](_rebuilt(each, arrays) for each in content)
