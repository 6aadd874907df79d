"""A fitted estimator's predictions: at once, lazily, or as a stream."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np

from ridgedask.estimators.grids import labelled
from ridgedask.estimators.options import memory_bytes
from ridgedask.graphs.executors import active_executor
from ridgedask.graphs.passes import Pass, deferred
from ridgedask.methods.missing.predictions import predictions_with_gaps
from ridgedask.methods.predict import Model, prediction_pass, stream_predictions
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, Resources
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import open_features
from ridgedask.sources.labels.samples import Samples

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator

Finish = Callable[[Array], Array]


@dataclass(frozen=True)
class Predictions:
    shape: tuple[int, ...]
    dtype: Any
    blocks: Iterable[tuple[slice, Array]]
    samples: Samples | None


def _predictions_of(estimator: "Estimator", model: Model, x: Source, resources: Resources) -> Pass:
    if not hasattr(estimator, "missing_"):
        return prediction_pass(model, x, resources)
    return predictions_with_gaps(model, x, resources, estimator.missing_, getattr(estimator, "feature_means_", None))


def _opened(estimator: "Estimator", X: Any) -> tuple[Model, Source]:
    model, x = estimator._model(), open_features(X, estimator._schemas[0])
    estimator._check_features(x)
    return model, x


@contextmanager
def _streamed(estimator: "Estimator", model: Model, x: Source, finish: Finish) -> Iterator[Predictions]:
    example = finish(np.zeros((1, model.targets)))
    with estimator._running([x, *model.sources]) as runner:
        work = _predictions_of(estimator, model, x, runner.resources)
        blocks = ((rows, finish(block)) for rows, block in stream_predictions(work, runner))
        yield Predictions((x.shape[0], *example.shape[1:]), example.dtype, blocks, x.samples)


def streamed(estimator: "Estimator", X: Any, finish: Finish | None = None) -> AbstractContextManager[Predictions]:
    """`predict`, for a caller that writes the rows out as they come."""
    return _streamed(estimator, *_opened(estimator, X), finish or estimator._finish())


def for_each_class(values: Array) -> Array:
    """Decision values with a column for each class, where two classes have only that of the second."""
    return np.hstack([-values, values]) if values.shape[1] == 1 else values


def predicted(estimator: "Estimator", X: Any, finish: Finish | None = None) -> Any:
    """A Dask array gives a lazy result even if it only presents data in memory."""
    model, x = _opened(estimator, X)
    finish = finish or estimator._finish()
    if x.layout.access != "memory" or isinstance(X, da.Array):
        work = _predictions_of(estimator, model, x, active_executor(memory_bytes(estimator.memory_limit)).resources)
        example = finish(np.zeros((1, model.targets)))
        return labelled(deferred(work, finish, example, summed=work.sweep.axis != ROWS), x, estimator)
    with _streamed(estimator, model, x, finish) as found:
        out = np.empty(found.shape, found.dtype)
        for rows, block in found.blocks:
            out[rows] = block
    return labelled(out, x, estimator)
