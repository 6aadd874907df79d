"""Data frames in memory that hold only numbers, or a column of labels. They need no library but their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ridgedask.model import Array
from ridgedask.sources.base import MemorySource, objects_as_numbers
from ridgedask.sources.labels.features import table_columns
from ridgedask.sources.labels.pairing import Header, as_text, counts_from_one, is_default
from ridgedask.sources.labels.samples import ID_COLUMN, Ids, Samples
from ridgedask.sources.labels.schema import FITTED_ON, Column, Names, Schema, TableSchema
from ridgedask.sources.request import Use, is_from


def is_pandas(value: Any) -> bool:
    return is_from("pandas", value, "DataFrame", "Series")


def is_dask_frame(value: Any) -> bool:
    return is_from("dask.dataframe", value, "DataFrame", "Series")


def is_arrow_frame(value: Any) -> bool:
    """Any other frame that offers Arrow's PyCapsule interface, as those of polars, pyarrow and DuckDB do."""
    has_columns = hasattr(type(value), "columns") or hasattr(type(value), "schema")
    return has_columns and hasattr(value, "__arrow_c_stream__") and not is_pandas(value)


def names_in(frame: Any) -> list[str]:
    """The names of a frame's columns as text, whatever their type."""
    names = (
        frame.columns
        if is_pandas(frame) or is_dask_frame(frame)
        else getattr(frame, "column_names", None) or frame.columns
    )
    return [str(each) for each in names]


def index_ids(index: Any) -> Ids:
    """The IDs in a pandas index, made when needed. One that is a range or has levels is costly to spell out."""
    name = "" if index.name is None else str(index.name)
    if hasattr(index, "step"):
        return Ids(
            name,
            len(index),
            lambda: [np.arange(index.start, index.stop, index.step)],
            (index.start, index.stop, index.step),
        )
    if index.nlevels > 1:
        return Ids(", ".join(map(str, index.names)), len(index), lambda: [index.to_flat_index().to_numpy()], id(index))
    values = np.asarray(index.values)
    return Ids.held(name, np.where(index.isna(), "", values) if values.dtype == object and index.hasnans else values)


def _values(frame: Any, dtypes: list[Any]) -> Array:
    values: Array
    if all(isinstance(each, np.dtype) for each in dtypes):
        values = frame.to_numpy(np.result_type(*set(dtypes)))
    elif len(set(dtypes)) == 1 and hasattr(dtypes[0], "numpy_dtype") and not frame.isna().to_numpy().any():
        values = frame.to_numpy(dtypes[0].numpy_dtype)
    else:
        values = frame.to_numpy(np.float64, na_value=np.nan)
    return values


def _loses_digits(series: Any) -> bool:
    """Whether whole numbers with gaps would merge as floats."""
    return series.hasnans and series.dtype.kind in "iuO" and series.nunique() > series.dropna().astype(float).nunique()


def _series_values(series: Any, numeric: bool) -> Array:
    """A Series as a NumPy array, with pandas' several kinds of gap turned into NaN or None."""
    if series.dtype.kind not in "biuf" and (series.dtype.kind != "O" or not series.hasnans):
        return np.asarray(series)
    objects = None if series.dtype.kind in "biuf" else series.astype(object).to_numpy(na_value=None)
    if objects is not None and not all(each is None or isinstance(each, int | float | np.number) for each in objects):
        return np.asarray(series) if numeric else objects
    if not numeric and _loses_digits(series):
        return np.array(
            [None if gap else str(each) for each, gap in zip(series.astype(object), series.isna(), strict=True)]
        )
    return _values(series, [series.dtype]) if objects is None else objects.astype(np.float64)


def series_source(series: Any, use: Use) -> MemorySource:
    values = _series_values(series, use.numeric)
    source = MemorySource(
        objects_as_numbers(values, use.role) if use.numeric and values.dtype == object else values, "a Series in memory"
    )
    source.samples = Samples(index_ids(series.index), is_pandas=True)
    # A column that was merely numbered leaves its number as the name.
    source.schema = Names(as_text(np.array([series.name]))) if isinstance(series.name, str) else None
    return source


def _id_columns(names: Sequence[str], column: Any) -> tuple[Ids, ...]:
    return tuple(Ids.held(name, np.asarray(column(at))) for at, name in enumerate(names) if ID_COLUMN.fullmatch(name))


def wanted_columns(names: Sequence[str], use: Use) -> TableSchema | None:
    """The model's columns, if a frame with these names is to be searched for them."""
    wanted = table_columns(use.like)
    if wanted is None or not (use.is_features or len(names) > 1 or len(wanted.columns) > 1):
        return None
    header = Header(names, "")
    if all(are_found := [name in header for name in wanted.input_names()]):
        return wanted
    sides = np.array(names), np.array(wanted.input_names())
    return None if any(is_default(each) or (counts_from_one(each) and not any(are_found)) for each in sides) else wanted


def numeric_source(frame: Any, use: Use) -> MemorySource | None:
    """A pandas DataFrame as a source. None unless every column that is needed holds numbers."""
    names, whole = names_in(frame), frame
    if wanted := wanted_columns(names, use):
        if any(column.kind not in ("number", "flag") for column in wanted.columns):
            return None
        found = Header(names, "the DataFrame").find_all(wanted.input_names(), FITTED_ON)
        positions = {name: position for position, name in enumerate(names)}
        frame = frame if found == names else frame.iloc[:, [positions[name] for name in found]]
    dtypes = list(frame.dtypes)
    is_label = not use.is_features and isinstance(use.like, TableSchema) and use.like.columns[0].stays_text
    if is_label or any(each.kind not in "biufc" for each in dtypes):
        return None
    if not use.numeric and len(dtypes) == 1 and _loses_digits(frame.iloc[:, 0]):
        return None
    source = MemorySource(_values(frame, dtypes) if dtypes else np.empty(frame.shape), "a DataFrame in memory")
    source.schema = wanted or _schema(frame)
    source.samples = Samples(index_ids(frame.index), _id_columns(names, lambda at: whole.iloc[:, at]), is_pandas=True)
    return source


def _schema(frame: Any) -> Schema | None:
    names = names_in(frame)
    if any(isinstance(each, str) for each in frame.columns) and len(set(names)) == len(names):
        kinds: list[Any] = ["flag" if each.kind == "b" else "number" for each in frame.dtypes]
        return TableSchema(tuple(map(Column, names, kinds)))
    labels = as_text(np.array(names))
    return (
        None if not names or is_default(labels) else Names(labels, all(isinstance(each, str) for each in frame.columns))
    )


def arrow_numeric_source(frame: Any, use: Use) -> MemorySource | None:
    """A frame other than pandas' as a source. None unless it holds only numbers, and the model has no levels."""
    if not hasattr(frame, "__array__") or np.asarray(frame[:1]).dtype.kind not in "biuf":
        return None
    names = names_in(frame)
    wanted = wanted_columns(names, use)
    if wanted and any(column.kind not in ("number", "flag") for column in wanted.columns):
        return None
    if (values := np.asarray(frame)).dtype.kind not in "biuf":
        return None
    source = MemorySource(values, "a data frame in memory")
    source.schema, source.samples = (
        Names(as_text(np.array(names)), True),
        Samples(
            None, _id_columns(names, lambda at: frame[names[at]] if names.count(names[at]) == 1 else values[:, at])
        ),
    )
    return source
