"""Data frames and arrays. Their data is read or computed only as far as the size limit."""

from collections.abc import Iterable
from functools import partial
from typing import Any

lazy import dask.array
lazy import dask.dataframe
lazy import numpy
lazy import pandas
lazy import polars
lazy import pyarrow

from toolkit._extensions import ADAPTERS, NON_AWAITABLES
from toolkit._results.intermediates import Deferred, Record, Rows, Table, slice_rows

_MAX_CELLS = 4000  # that are converted together


def _adapt_numpy_array(array: numpy.ndarray) -> object:
    if array.ndim == 0:
        return _convert_array(array[None])[0]
    width = array.size // max(len(array), 1)
    if width > _MAX_CELLS:  # each row needs slicing too
        return Rows(getattr(array, "A", array), array.__len__)  # each row of a matrix would be a matrix again
    return slice_rows(len(array), width, lambda start, stop: _convert_array(array[start:stop]))


def _convert_array(array: numpy.ndarray) -> Any:
    """`tolist` alone returns nanosecond times as integers, and records without field names."""
    names, kind = array.dtype.names, array.dtype.kind
    if names and array.ndim == 1:
        columns = [_convert_array(array[name]) for name in names]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if names:
        return list(array)
    if kind == "m" and "[Y]" not in array.dtype.str and "[M]" not in array.dtype.str:
        return array.astype("timedelta64[us]").tolist()
    if kind in "mM":
        text = array.astype(str).astype(object)
        text[array != array] = None  # only NaT differs from itself
        return text.tolist()
    if array.dtype.char == "g":  # Python has no long double
        array = array.astype(float)
    return array.tolist()


def _adapt_pandas_frame(frame: pandas.DataFrame) -> Table:
    levels = ["index" if name is None else name for name in frame.index.names]
    # The default index only repeats the order of the rows.
    if frame.index.names == [None] and frame.index.equals(pandas.RangeIndex(len(frame))):
        levels = []

    def read_slice(start: int, stop: int) -> Iterable[object]:
        part = frame.iloc[start:stop]
        columns = [part.index.get_level_values(level) for level in range(len(levels))]
        columns += [column for _, column in part.items()]
        if not columns:
            return [[]] * len(part)
        return zip(*map(_convert_column, columns), strict=True)

    names = [*levels, *frame.columns.tolist()]
    return Table(names, slice_rows(len(frame), len(names), read_slice))


def _convert_column(column: pandas.Series | pandas.Index) -> list[object]:
    cells: list[Any] = column.tolist()
    missing = column.isna()
    if missing.any():
        cells = [None if is_missing else cell for cell, is_missing in zip(cells, missing, strict=True)]
    if column.dtype.kind == "M":
        return [cell and cell.isoformat() for cell in cells]
    return cells


def _adapt_series(series: pandas.Series) -> pandas.DataFrame:
    return series.to_frame("value" if series.name is None else series.name)


def _adapt_polars_frame(frame: polars.DataFrame) -> Table:
    rows = slice_rows(frame.height, frame.width, lambda start, stop: frame[start:stop].fill_nan(None).rows())
    return Table(frame.columns, rows)


def _collect_polars_frame(frame: polars.LazyFrame, max_chars: int, _: bool) -> Table:
    """Fetch all rows in one run of the query, because another run may order them differently."""
    head = frame.head(max_chars).collect()
    table = _adapt_polars_frame(head)
    if head.height < max_chars:
        return table
    return table._replace(rows=Rows(table.rows.items, lambda: frame.select(polars.len()).collect().item()))


def _adapt_arrow_table(table: pyarrow.Table) -> Table:
    def read_slice(start: int, stop: int) -> zip[Any]:
        columns = table.slice(start, stop - start).columns
        return zip(*(column.to_pylist() for column in columns), strict=True)

    return Table(table.column_names, slice_rows(table.num_rows, table.num_columns, read_slice))


def _adapt_arrow_array(array: pyarrow.Array) -> Rows:
    return slice_rows(len(array), 1, lambda start, stop: array[start:stop].to_pylist())


def _adapt_dask_array(array: dask.array.Array) -> object:
    if array.size <= _MAX_CELLS:
        return array.compute()
    return slice_rows(len(array), array.size // len(array), lambda start, stop: array[start:stop].compute())


def _adapt_dask_frame(frame: dask.dataframe.DataFrame) -> Table:
    index = frame._meta.index
    is_default_index = index.names == [None] and index.dtype.kind == "i"  # it may restart in each partition

    def adapt_partition(partition: pandas.DataFrame) -> Table:
        return _adapt_pandas_frame(partition.reset_index(drop=is_default_index, allow_duplicates=True))

    rows = (row for partition in frame.partitions for row in adapt_partition(partition.compute()).rows.items)
    return Table(adapt_partition(frame._meta).columns, Rows(rows))


ADAPTERS |= {
    "dask.array.Array": _adapt_dask_array,
    "dask.dataframe.DataFrame": _adapt_dask_frame,
    "dask.dataframe.Series": _adapt_series,
    "dask.dataframe.dask_expr._collection.Scalar": lambda scalar: scalar.compute(),
    "duckdb.DuckDBPyRelation": lambda relation: Table(relation.columns, Rows(relation.iter_rows()), table=""),
    "numpy.generic": lambda scalar: _adapt_numpy_array(numpy.asarray(scalar)),
    "numpy.ma.core.MaskedConstant": lambda _: None,
    "numpy.ndarray": _adapt_numpy_array,
    "pandas.DataFrame": _adapt_pandas_frame,
    "pandas.Index": lambda index: slice_rows(len(index), 1, lambda start, stop: index[start:stop].tolist()),
    "pandas.Series": _adapt_series,
    "pandas.api.typing.NAType": lambda _: None,
    "pandas.api.typing.NaTType": lambda _: None,
    "polars.DataFrame": _adapt_polars_frame,
    "polars.DataType": str,
    "polars.LazyFrame": lambda frame: Deferred(partial(_collect_polars_frame, frame)),
    "polars.Series": lambda series: series.to_frame(series.name or "value"),
    "polars.datatypes.DataTypeClass": str,
    "pyarrow.Array": _adapt_arrow_array,
    "pyarrow.ChunkedArray": _adapt_arrow_array,
    "pyarrow.RecordBatch": _adapt_arrow_table,
    "pyarrow.Scalar": lambda scalar: scalar.as_py(),
    "pyarrow.Table": _adapt_arrow_table,
    "pyspark.sql.DataFrame": lambda frame: Table(
        list(frame.columns), Rows(map(tuple, frame.toLocalIterator()), frame.count)
    ),
    "pyspark.sql.Row": lambda row: Record(row.asDict(), table=""),
}
NON_AWAITABLES["dask.base.DaskMethodsMixin"] = True  # awaiting one requires a cluster
