"""Write a model's results in the form that an output's name asks for, and never over an input."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ridgedask.cli.inputs import Opener
from ridgedask.errors import InputError, PathNotFoundError, RidgeDaskError
from ridgedask.estimators import grids
from ridgedask.estimators.base import Estimator
from ridgedask.estimators.coefficients import NamedResults, blanked, coefficient_blocks, name_blocks, target_headings
from ridgedask.estimators.predicting import Predictions
from ridgedask.estimators.search import why_left_out
from ridgedask.estimators.summary import Summary
from ridgedask.model import Array
from ridgedask.planning.layout import between, regular_edges
from ridgedask.sources.failures import redacted
from ridgedask.sources.labels.features import alleles_of, leaves
from ridgedask.sources.labels.grid import Grid
from ridgedask.sources.paths import is_url, matches
from ridgedask.sources.tables.files import names_a_table
from ridgedask.storage import outputs
from ridgedask.storage.groups import Group, Variable, held, variable
from ridgedask.storage.places import Place
from ridgedask.storage.writers import CSV_CELLS, Cursor, Output

# The commands' parameters that name an input, and those that may name a column or give numbers instead.
INPUTS = ("model", "x", "y", "band", "summaries", "scheduler_file")
MAYBE_INPUTS = ("weights", "groups", "covariates", "penalty_factor", "bands", "candidates")


def refuse_writing_to_inputs(given: dict[str, Any], *outputs: str | None) -> None:
    """`given` holds the command's parameters by name."""
    opener = Opener.of(given)
    for output in (Place(each, opener.options) for each in outputs if each):
        for name in (*INPUTS, *MAYBE_INPUTS):
            texts = opener.bands().values() if name == "band" else given.get(name) or ()
            for text in [texts] if isinstance(texts, str) else texts:
                for place in _places(text, output, opener):
                    is_replaced = output.holds(place)
                    if (is_replaced or place.holds(output)) and (name in INPUTS or _is_data(text, opener)):
                        harm = f"{'replace' if is_replaced else 'lie inside'} {redacted(text)}"
                        raise InputError(
                            f"Cannot write {output.name}: it would {harm}, which this command reads. An input is "
                            "never replaced or added to, so choose another path."
                        )


def _places(text: str, output: Place, opener: Opener) -> Iterator[Place]:
    """Where an input lies, if that is on the output's file system."""
    # A chain such as zip://X::data.zip ends with the file itself.
    location = text.rpartition("::")[2] if is_url(text) else text
    if Place(location, opener.options).files.protocol == output.files.protocol:
        with suppress(PathNotFoundError):
            yield from (Place(each, opener.options) for each in matches(location, opener.options) or [location])


def _is_data(text: str, opener: Opener) -> bool:
    """An output may share its name with a column, as in --groups site -o site."""
    try:
        return names_a_table(text) or opener.array(text) is not None
    except RidgeDaskError:
        return False


def target_names(estimator: Estimator) -> list[str] | None:
    """The headings of predictions and scores follow format version 1, where a Series, say, had no name."""
    schema = estimator._schemas[1] and estimator._schemas[1].as_released()
    return (schema and schema.column_names()) or None


def scored_names(estimator: Estimator, count: int) -> list[str] | None:
    if getattr(estimator, "multilabel_", True) is False:  # Its scores are those of the classes.
        return [str(each) for each in estimator.classes_[-count:]]
    return target_names(estimator)


def _sizes(grid: Grid) -> dict[str, int]:
    return dict(zip(grid.dims, grid.shape, strict=True))


def _group(labelling: grids.Labelling, dtype: Any, blocks: Iterable[Array], more: dict[str, Variable]) -> Group:
    """`more` are further coordinates. A file cannot hold a stacked index, so its levels are plain coordinates."""
    coords = {
        name: held(each.dims, each.values, each.attrs) for grid in labelling.grids for name, each in grid.coords.items()
    }
    values = variable(_sizes(labelling.rows), _sizes(labelling.columns), dtype, blocks, labelling.attrs)
    return Group({str(labelling.name): replace(values, transposed=labelling.transposed)}, more | coords)


def _computed(column: Any) -> Iterator[Array]:
    return (block.compute() for block in column.blocks.ravel())


def _halves(blocks: Iterable[tuple[slice, Array]]) -> list[Iterator[Array]]:
    """The left halves of the blocks, and the right. A half waits in memory for as long as its reader lags."""
    pairs, waiting = (np.hsplit(block, 2) for _, block in blocks), (deque[Array](), deque[Array]())

    def halves(own: deque[Array]) -> Iterator[Array]:
        while True:
            if not own:
                for queue, half in zip(waiting, next(pairs, ()), strict=False):
                    queue.append(half)
            if not own:
                return
            yield own.popleft()

    return [*map(halves, waiting)]


def _runs(values: Array, width: int = 1) -> Iterator[Array]:
    """Runs of rows that are small enough to copy, even if each value is repeated `width` times."""
    return (values[run] for run in between(regular_edges(len(values), CSV_CELLS // (values[0].size * width) + 1)))


def _blanked_blocks(estimator: Estimator) -> Iterator[Array]:
    first = 0
    for block in coefficient_blocks(estimator):
        for run in between(regular_edges(len(block), CSV_CELLS // block.shape[1])):
            yield blanked(estimator, block[run], slice(first + run.start, first + run.stop))
        first += len(block)


@dataclass(frozen=True)
class Destination:
    location: str
    overwrite: bool
    options: dict[str, Any]
    grid: bool = False

    @property
    def form(self) -> outputs.Form:
        return outputs.form_of(self.location, self.options, self.grid)

    def check(self, copied: list[str], own: Iterable[str] = ()) -> None:
        """Refuse a bad output before the long work.

        `copied` are the columns that go beside predictions, and `own` any other headings that depend on the model.
        """
        if self.grid and self.form != "grid":
            raise InputError(f"--grid writes a .zarr or a .nc, so it cannot write {redacted(self.location)}.")
        if copied and self.form == "array":
            raise InputError(
                f"{redacted(self.location)} would be a bare array, with no room for the columns of --id and --keep. "
                "Write .csv, .tsv, .parquet or .nc, or .zarr with --grid."
            )
        outputs.check_output(self.location, self.overwrite, self.options, [*copied, *own])

    def _write(self, output: Output | Group) -> None:
        outputs.write(self.location, self.overwrite, self.options, output)

    def predictions(
        self, estimator: Estimator, found: Predictions, kept: dict[str, Any], are_decisions: bool, has_std: bool = False
    ) -> None:
        """If it `has_std`, the second half of the columns holds the deviations of the first."""
        labels: dict[str, Iterable[Array]] = {name: _computed(column) for name, column in kept.items()}
        if self.form != "grid":
            names = (
                [*map(str, target_headings(estimator, found.shape[1]))] if are_decisions else target_names(estimator)
            )
            values = found.blocks, found.shape, found.dtype
            prefix: Any = "decision" if are_decisions else "predicted"
            return outputs.write_output(
                self.location, self.overwrite, *values, self.options, names, labels, prefix, has_std
            )
        shape = (found.shape[0], *estimator.coef_.shape[:-1]) if has_std else found.shape
        labelling = grids.of_predictions(estimator, found.samples, shape, kept)
        name = "decision" if are_decisions else labelling.name or "prediction"
        if name in (*kept, *(each for grid in labelling.grids for each in (*grid.dims, *grid.coords))):
            name = f"predicted_{name}"
        more = {own: variable(_sizes(labelling.rows), {}, object, blocks, {}) for own, blocks in labels.items()}
        if not has_std:
            return self._write(
                _group(replace(labelling, name=name), found.dtype, (each for _, each in found.blocks), more)
            )
        first, second = (
            _group(replace(labelling, name=own), float, half, more)
            for own, half in zip((name, f"std_{name}"), _halves(found.blocks), strict=True)
        )
        self._write(replace(first, data=first.data | second.data))

    def per_target(self, estimator: Estimator, values: Array, name: str, marked: bool = False) -> None:
        if self.form == "grid":
            return self._write(_group(grids.of_targets(estimator, len(values), name), values.dtype, [values], {}))
        names = scored_names(estimator, len(values))
        outputs.write_scores(self.location, self.overwrite, values, self.options, names, name, marked)

    def per_band(self, estimator: Estimator, values: Array, name: str) -> None:
        """`values` is (bands, t). A table has a row for each target, and a column for each band."""
        bands, count = [*map(str, estimator.band_names_)], values.shape[1]
        if self.form == "grid":
            return self._write(_group(grids.of_bands(estimator, count, name), values.dtype, [values.T], {}))
        labels = {"target": [np.array(target_names(estimator) or [*map(str, range(count))], object)]}
        headings = [f"{name}_{each}" for each in bands]
        self._write(Output([(slice(None), values.T)], values.T.shape, values.dtype, headings, {**labels}, True))

    def per_trial(self, estimator: Estimator, values: Array, name: str, first: str, trials: tuple[str, Array]) -> None:
        """`values` is (folds or samples, [t,] trials), whose `first` axis has that name, as `trials` have theirs.

        A table has a row for each fold or sample and each target, and a column for each alpha or candidate.
        """
        if self.form == "grid":
            labelling = grids.of_trials(estimator, values.shape, name, first, *trials)
            return self._write(
                _group(labelling, float, (each.reshape(-1, values.shape[-1]) for each in _runs(values)), {})
            )
        count = math.prod(values.shape[1:-1])
        labels = {first: (each.astype(str).repeat(count) for each in _runs(np.arange(len(values)), count))}
        if values.ndim > 2:
            names = np.array(scored_names(estimator, count) or [*map(str, range(count))], object)
            labels["target"] = (np.tile(names, len(each)) for each in _runs(values))
        blocks = ((slice(None), each.reshape(-1, values.shape[-1])) for each in _runs(values))
        headings = [f"{trials[0]}_{each}" for each in trials[1].tolist()]
        if len({*headings}) < len(headings):
            raise InputError("The grid has an alpha twice, so a table cannot name its columns. Write .npy or .nc.")
        self._write(Output(blocks, (len(values) * count, len(headings)), values.dtype, headings, {**labels}, True))

    def whole(self, values: Array) -> None:
        """A .npy file of the same shape. A marked file holds the transpose of its blocks."""
        self._write(
            Output(((slice(None), each) for each in _runs(values.T)), values.T.shape, values.dtype, [], {}, True)
        )

    def coefficients(self, estimator: Estimator, intercept: Array | None) -> None:
        shape, blocks = estimator.coef_.shape[::-1], coefficient_blocks(estimator)
        deviations = estimator._variances_.deviations if hasattr(estimator, "coef_std_") else None
        if self.form == "grid":
            labelling = grids.of_coefficients(estimator)
            group, targets = _group(labelling, float, _blanked_blocks(estimator), {}), labelling.columns
            more = {} if intercept is None else {"intercept": held(targets.dims, intercept.reshape(targets.shape), {})}
            if deviations is not None:
                stds = [blanked(estimator, deviations[:-1], slice(None))]
                more |= {"std_intercept": held(targets.dims, deviations[-1].reshape(targets.shape), {})} if more else {}
                more |= _group(replace(labelling, name="std_coef"), float, stds, {}).data
            return self._write(replace(group, data=group.data | more))
        if self.form == "array" and intercept is not None:
            raise InputError("A .npy file has no names, so it cannot have --intercept. Write a table, .nc or .zarr.")
        labels = self._feature_labels(estimator, intercept is not None) if self.form == "table" else {}
        headings = [f"target_{each}" if each in labels else str(each) for each in target_headings(estimator)]
        if intercept is not None:
            shape, blocks = (shape[0] + 1, *shape[1:]), chain(blocks, [intercept[None]])
        if deviations is not None and self.form == "table":
            cursor, shape = Cursor([deviations]), (shape[0], 2 * len(headings))
            blocks = (np.hstack([each, cursor.take(len(each))]) for each in blocks)
            headings += [f"std_{each}" for each in target_headings(estimator)]
            if len({*headings}) < len(headings):
                raise InputError("A target has the name of another's deviations, std_<target>. Write a .nc or a .zarr.")
        self._write(Output(((slice(None), each) for each in blocks), shape, np.dtype(float), headings, labels, True))

    @staticmethod
    def _feature_labels(estimator: Estimator, with_intercept: bool) -> dict[str, Iterable[Array]]:
        schema, width = estimator._schemas[0], estimator.n_features_in_
        labels: dict[str, Iterable[Array]] = {
            "feature": chain(name_blocks(estimator), [np.array(["(intercept)"] * with_intercept, object)])
        }
        # Asking only a model that has variants spares the others a list as long as their features.
        if any(getattr(part, "variants", None) for part, _ in leaves(schema, width)) and (
            alleles := alleles_of(schema, width)
        ):
            labels["allele"] = [np.array(alleles + [""] * with_intercept, object)]
        return labels


def write_chosen(
    model: Estimator | Summary, locations: dict[str, str | None], overwrite: bool, options: dict[str, Any]
) -> None:
    """Each target's "alpha", and the validation "score" that chose it, where they have a location."""
    if not isinstance(model, NamedResults):
        raise InputError("A summary has no alphas and no scores. Fit it with `ridgedask fit --summary`.")
    count, best = model._model().targets, getattr(model, "best_score_", None)
    if locations["score"] is not None and (best is None or np.size(best) != count):
        raise InputError("--scores needs a model that was fitted with --cv and --alpha-per-target.")
    for name, values in {"score": best, "alpha": getattr(model, "alpha_", getattr(model, "alpha", None))}.items():
        if (location := locations[name]) is not None:
            destination = Destination(location, overwrite, options, grid=True)
            if np.asarray(values).ndim == 2:
                destination.per_band(model, np.asarray(values), name)
                continue
            destination.per_target(model, np.broadcast_to(np.asarray(values, float), count), name, marked=True)


def write_details(model: Any, name: str, location: str, overwrite: bool, options: dict[str, Any]) -> None:
    """The model's "fold_scores" or "cv_results"."""
    values, destination = getattr(model, f"{name}_", None), Destination(location, overwrite, options, grid=True)
    if values is None and name == "cv_results":
        raise InputError("--cv-results needs a model that was fitted with --cv loo and --store-cv-results.")
    if values is None:
        reason = why_left_out(getattr(model, "plan_", None)) or "Fit it with folds, such as --cv 5."
        raise InputError(f"--fold-scores needs a model that has them. {reason}")
    if destination.form == "array":
        return destination.whole(values)
    if name == "cv_results":
        return destination.per_trial(model, values, name, "sample", ("alpha", model.alphas_))
    trials = ("candidate", np.arange(values.shape[1])) if hasattr(model, "candidates_") else ("alpha", model.alphas_)
    destination.per_trial(model, np.moveaxis(values, 1, -1), name, "fold", trials)
