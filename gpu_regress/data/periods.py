"""pandas' Periods and Intervals as Arrow stores them. They become a category of their text."""

import json
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

_PERIOD, _INTERVAL = "pandas.period", "pandas.interval"


class PandasType(NamedTuple):
    is_period: bool
    parameters: dict[str, Any]

    @classmethod
    def of(cls, field: pa.Field) -> "PandasType | None":
        """Arrow knows these types only once pandas has used one; until then they are metadata."""
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if isinstance(kind, pa.ExtensionType):
            name, parameters = kind.extension_name, kind.__arrow_ext_serialize__()
        else:
            metadata = field.metadata or {}
            name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace").lower()
            parameters = metadata.get(b"ARROW:extension:metadata")
        if name not in (_PERIOD, _INTERVAL):
            return None
        return cls(name == _PERIOD, json.loads(parameters))

    def as_index(self, stored: pa.Array) -> Any:
        """The pandas `Index` of some values, none of them missing."""
        import pandas as pd

        stored = getattr(stored, "storage", stored)
        if self.is_period:
            return pd.PeriodIndex.from_ordinals(stored.to_numpy(), freq=self.parameters["freq"])
        left, right = (side.to_pandas() for side in stored.flatten())
        return pd.IntervalIndex.from_arrays(left, right, self.parameters["closed"])

    def _decode(self, column: pa.ChunkedArray) -> tuple[pa.Array, Any]:
        """Each row's place among the distinct values, and those as a sorted pandas `Index`."""
        values = column.combine_chunks()
        if pa.types.is_dictionary(values.type):
            values = values.dictionary.take(values.indices)
        present = values.is_valid()
        codes, distinct = self.as_index(values.filter(present)).factorize(sort=True)
        places = pa.nulls(len(values), pa.int32())
        return pc.replace_with_mask(places, present, pa.array(codes, pa.int32())), distinct

    def sort_keys(self, column: pa.ChunkedArray) -> dict[str, Any]:
        """The text of each distinct value, and what puts it in order among any others."""
        distinct = self._decode(column)[1]
        keys = distinct.asi8.tolist() if self.is_period else distinct.to_tuples()
        return dict(zip(distinct.astype(str), keys, strict=True))

    def as_category(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        places, distinct = self._decode(column)
        labels = pa.array(distinct.astype(str).tolist(), pa.large_string())
        return pa.chunked_array([pa.DictionaryArray.from_arrays(places, labels, ordered=True)])


def read_stream(stream: bytes) -> pa.Table:
    """Arrow writes a dictionary of these types, but can read it only if it does not know them."""
    schema_end = 8 + int.from_bytes(stream[4:8], "little")
    schema = stream[:schema_end]
    for name in (_PERIOD.encode(), _INTERVAL.encode()):
        counted = len(name).to_bytes(4, "little") + name  # as the schema holds a whole string
        schema = schema.replace(counted, counted[:4] + name.upper())
    return pa.ipc.open_stream(schema + stream[schema_end:]).read_all()
