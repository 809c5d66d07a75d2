"""Stata and SAS files, which pandas reads whole."""

import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from gpu_regress.data.files.columnar import Columnar
from gpu_regress.data.files.reader import Request


class _ReadByPandas(Columnar):
    def _frame(self) -> Any:
        raise NotImplementedError

    def _open(self, hints: Collection[str]) -> None:
        try:
            frame = self._frame()
        except UnicodeError:
            raise
        except (ValueError, LookupError, ArithmeticError, StopIteration, struct.error) as error:
            raise self._unreadable(error) from None
        for name, column in list(frame.items()):
            if column.dtype.kind == "O":  # these formats have no other missing text
                frame[name] = column.mask(column == "")
        self._table = pa.Table.from_pandas(frame, preserve_index=False)
        self._adopt(self._table.schema)
        self.estimated_rows = len(frame)
        self.index_names = [name for name in frame.columns[:1] if name == "index"]  # pandas' own

    def _tables(self, names: list[str], request: Request, part: range | None) -> Iterator[pa.Table]:
        yield from self._table.select(names).to_batches(request.n_rows)


class StataReader(_ReadByPandas):
    def _frame(self) -> Any:
        """A variable is a category if all its values have labels, and else stays numbers."""
        import pandas as pd

        with pd.read_stata(self.path, convert_categoricals=False, iterator=True) as file:
            frame, has_labels = file.read(), bool(file.value_labels())
        # pandas tells which variable has which labels only by applying them.
        for name, column in self._labelled(list(frame)) if has_labels else ():
            if column.dtype == "category" and column.cat.categories.inferred_type == "string":
                frame[name] = column
        return frame

    def _labelled(self, names: list[str]) -> Iterator[tuple[str, Any]]:
        import pandas as pd

        with suppress(ValueError):  # two values of one variable have the same label
            yield from pd.read_stata(self.path, columns=names).items()
            return
        for half in (names[: len(names) // 2], names[len(names) // 2 :]) if names[1:] else ():
            yield from self._labelled(half)


class SasReader(_ReadByPandas):
    def _frame(self) -> Any:
        import pandas as pd

        encoding = "infer" if self.options.encoding == "utf-8" else self.options.encoding
        return pd.read_sas(self.path, format="sas7bdat", encoding=encoding)
