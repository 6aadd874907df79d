"""pandas objects that hold only numbers, or a column of labels. They need no other library."""

import sys
from typing import Any

import numpy as np

from ridgedask.model import Array
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.schema import Schema
from ridgedask.sources.tables.names import Header
from ridgedask.sources.tables.schema import FITTED_ON, Column, TableSchema


def _is_from(module: str, value: Any) -> bool:
    """Nothing can be of a library that is not loaded."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, library.DataFrame | library.Series)


def is_pandas(value: Any) -> bool:
    return _is_from("pandas", value)


def is_dask_frame(value: Any) -> bool:
    return _is_from("dask.dataframe", value)


def _values(frame: Any, dtypes: list[Any]) -> Array:
    values: Array
    if all(isinstance(each, np.dtype) for each in dtypes):
        values = frame.to_numpy(np.result_type(*set(dtypes)))
    elif len(set(dtypes)) == 1 and hasattr(dtypes[0], "numpy_dtype") and not frame.isna().to_numpy().any():
        values = frame.to_numpy(dtypes[0].numpy_dtype)
    else:
        values = frame.to_numpy(np.float64, na_value=np.nan)
    return values


def series_source(series: Any, numeric: bool) -> MemorySource | None:
    """None for a Series that NumPy converts well by itself. pandas has several kinds of gap, and NumPy knows one."""
    if series.dtype.kind in "biuf":
        return MemorySource(_values(series, [series.dtype]), "a Series in memory")
    if series.dtype.kind != "O" or not series.hasnans:
        return None
    values = series.astype(object).to_numpy(na_value=None)
    if all(each is None or isinstance(each, int | float | np.number) for each in values):
        return MemorySource(values.astype(np.float64), "a Series in memory")
    return None if numeric else MemorySource(values, "a Series in memory")


def numeric_source(frame: Any, is_features: bool, like: Schema | None) -> MemorySource | None:
    """None unless every column that is needed holds numbers."""
    names = [str(each) for each in frame.columns]
    # As in scikit-learn, columns that are merely numbered go by position.
    is_named = any(isinstance(each, str) for each in frame.columns)
    header, schema = Header(names, "the DataFrame"), like if isinstance(like, TableSchema) else None
    if schema and any(column.kind not in ("number", "flag") for column in schema.columns):
        if is_named or all(name in header for name in schema.input_names()):
            return None
        schema = None
    if schema and is_named and (is_features or len(names) > 1 or len(schema.columns) > 1):
        wanted, positions = header.find_all(schema.input_names(), FITTED_ON), {n: i for i, n in enumerate(names)}
        frame = frame if wanted == names else frame.iloc[:, [positions[name] for name in wanted]]
    dtypes = list(frame.dtypes)
    if any(each.kind not in "biufc" for each in dtypes):
        return None
    source = MemorySource(_values(frame, dtypes) if dtypes else np.empty(frame.shape), "a DataFrame in memory")
    if is_named and dtypes:
        kinds: list[Any] = ["flag" if each.kind == "b" else "number" for each in dtypes]
        source.schema = schema or TableSchema(tuple(map(Column, header.find_all(names), kinds)))
    return source
