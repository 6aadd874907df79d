"""Estimators to and from plain records."""

import numbers
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import fields
from itertools import islice
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np

import ridgedask
from ridgedask.estimators.options import RUN_OPTIONS, memory_bytes, penalty_factors
from ridgedask.estimators.running import running
from ridgedask.graphs.executors import Threads
from ridgedask.graphs.passes import as_it_is
from ridgedask.linalg.variances.posterior import Posterior
from ridgedask.methods.dual.form import DualForm
from ridgedask.methods.variances.results import Variances
from ridgedask.model import Array, ColumnSet
from ridgedask.reporting.plan import Plan
from ridgedask.reporting.report import Report
from ridgedask.sources.dask.arrays import as_dask
from ridgedask.sources.factors import in_order_of
from ridgedask.sources.labels.features import NAMES, packed_schemas, unpacked_schemas
from ridgedask.sources.labels.schema import refuse_unknown
from ridgedask.sources.opening import open_source
from ridgedask.sources.paths import Location, StorageOptions
from ridgedask.storage.records import Record, Streamed, write_record

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator

# More constant columns than this are saved as bits, since a list of them in JSON could outgrow the memory limit.
MOST_LISTED = 10_000


def _packed(name: str, value: Any, arrays: dict[str, Any]) -> Any:
    """`value` as JSON. An array of numbers goes into `arrays`, and leaves a reference."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {"pairs": [[_packed(name, key, arrays), _packed(name, each, arrays)] for key, each in value.items()]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, da.Array) and name.endswith("_"):
        # Lazy coefficients come a run of features at a time, so the features are stored as the rows.
        arrays[name] = value.T if name == "coef_" else value
        return {"array": name, "transposed": name == "coef_"}
    array = np.asarray(value)
    if array.dtype.kind in "biuf" and array.ndim:
        arrays[name] = array
        return {"array": name}
    if not array.ndim:
        return array.item()
    items = [_packed(name, each, arrays) for each in array.tolist()]
    return {"list": items, "dtype": "object" if array.dtype == object else "str"}


def _unpacked(value: Any, arrays: dict[str, Array]) -> Any:
    if not isinstance(value, dict):
        return value
    if "pairs" in value:
        return dict(value["pairs"])
    if "array" in value:
        return arrays[value["array"]].T if value.get("transposed") else arrays[value["array"]]
    return np.array(value["list"], dtype=value["dtype"])


def _blocks(array: da.Array, name: str, estimator: "Estimator") -> Generator[Array, None, None]:
    source = open_source(array, name)
    with running([source], estimator.memory_limit, False) as runner:
        for _, block in runner.scan(source, source.whole[1], as_it_is):
            yield block.reshape(-1, *array.shape[1:])


def save_estimator(estimator: "Estimator", path: Location, overwrite: bool, storage_options: StorageOptions) -> None:
    record = _record_of(estimator)
    # Its chunks must be small enough for the same limit to read them.
    limit = Threads(memory_bytes(estimator.memory_limit)).resources.limit
    with ExitStack() as stack:
        for name, array in record.arrays.items():
            if isinstance(array, da.Array):
                blocks = stack.enter_context(closing(_blocks(array, name, estimator)))
                record.arrays[name] = Streamed(array.shape, array.dtype, blocks, limit // 32)
        write_record(record, path, overwrite, storage_options)


def _packed_variances(found: Variances, arrays: dict[str, Any]) -> dict[str, Any]:
    """The figures are an array, since JSON has neither NaN nor infinity."""
    arrays["figures"] = found.figures
    arrays |= {} if found.deviations is None else {"deviations": found.deviations}
    arrays |= {"training": as_dask(found.training)} if found.training else {}
    for index, posterior in enumerate(found.posteriors):
        arrays |= {f"posterior{index}-{name}": values for name, values in vars(posterior).items()}
    return {"criterion": found.criterion, "posteriors": len(found.posteriors)}


def _unpacked_variances(packed: dict[str, Any], arrays: dict[str, Any]) -> Variances:
    refuse_unknown(packed, ("criterion", "posteriors"))
    posteriors = tuple(
        Posterior(*(arrays[f"posterior{index}-{each.name}"] for each in fields(Posterior)))
        for index in range(packed["posteriors"])
    )
    training = open_source(arrays["training"], "The training X") if "training" in arrays else None
    return Variances(packed["criterion"], arrays["figures"], posteriors, arrays.get("deviations"), training)


def _record_of(estimator: "Estimator") -> Record:
    arrays: dict[str, Any] = {}
    parameters = {name: each for name, each in estimator._saved_parameters().items() if name not in RUN_OPTIONS}
    # A model must not depend on another store, and labels are not saved with the values that they put in order.
    if not isinstance(parameters.get("penalty_factor"), list | tuple | np.ndarray | None):
        parameters["penalty_factor"] = penalty_factors(parameters["penalty_factor"], estimator._schemas[0])
    if "alpha" in parameters:
        parameters["alpha"] = in_order_of(estimator._schemas[1], parameters["alpha"], "alpha")
    # A splitter is code, and explicit splits belong to the training rows. Fitting again asks for them anew.
    if not isinstance(parameters.get("cv"), numbers.Integral | str | None):
        parameters["cv"] = f"<{type(parameters['cv']).__name__}, not saved>"
    attributes = {name: getattr(estimator, name) for name in estimator._saved if hasattr(estimator, name)}
    dual = {}
    if (form := estimator._model().dual) and form.is_smaller:
        dual["dual_form"] = form.packed(arrays)
        del attributes["coef_"]
    report, constant = estimator.report_, estimator.report_._constant
    if len(constant) > MOST_LISTED:
        arrays["constant_columns"] = ColumnSet.of(estimator.n_features_in_, constant).bits
        report = report._with(constant_columns=list(islice(constant, MOST_LISTED)))
    values = {
        "estimator": estimator._own_class().__name__,
        "written_by": ridgedask.__version__,
        "parameters": {name: _packed(name, value, arrays) for name, value in parameters.items()},
        "attributes": {name: _packed(name, value, arrays) for name, value in attributes.items()},
        "plan": estimator.plan_ and estimator.plan_.to_dict(),
        "report": report.to_dict(),
    }
    if found := getattr(estimator, "_variances_", None):
        values["variances"] = _packed_variances(found, arrays)
    return Record("model", values | dual | packed_schemas(estimator._schemas, arrays), arrays)


def restore(kind: type["Estimator"], record: Record) -> "Estimator":
    """Raises TypeError or LookupError for a key that it does not know, which might have changed the predictions."""
    values = record.values
    known = "estimator", "written_by", "parameters", "attributes", "plan", "report", "variances", "dual_form"
    refuse_unknown(values, (*known, *NAMES))
    refuse_unknown(values["attributes"], kind._saved)
    estimator = kind(**{name: _unpacked(value, record.arrays) for name, value in values["parameters"].items()})
    for name, value in values["attributes"].items():
        setattr(estimator, name, _unpacked(value, record.arrays))
    if "variances" in values:
        estimator._variances_ = _unpacked_variances(values["variances"], record.arrays)
    if "dual_form" in values:
        estimator._take_coef(DualForm.unpacked(values["dual_form"], record.arrays).lazy())
    estimator.plan_ = values["plan"] and Plan.from_dict(values["plan"])
    estimator.report_ = Report.from_dict(values["report"])
    if "constant_columns" in record.arrays:
        estimator.report_ = estimator.report_._with(constant_columns=ColumnSet(record.arrays["constant_columns"]))
    estimator._schemas = unpacked_schemas(values, record.arrays)
    return estimator
