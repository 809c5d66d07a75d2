"""Choosing the source for whatever was passed as `data`."""

import os
from functools import partial
from typing import Any

import narwhals as nw

from gpu_regress.data.files.options import Files
from gpu_regress.data.frames import as_frame
from gpu_regress.execution.lazy import LazySource
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.sources import MemorySource, Source


def open_source(data: Any, resources: Resources) -> Source:
    if isinstance(data, str | os.PathLike | Files):
        from gpu_regress.execution.files import FileSource

        return FileSource(data if isinstance(data, Files) else Files(data), resources)
    if nw.dependencies.is_dask_dataframe(data):
        from gpu_regress.execution.cluster.frames import DaskSource

        return DaskSource(data, resources)
    if nw.dependencies.is_polars_lazyframe(data):
        return LazySource(data, resources)
    return MemorySource(partial(as_frame, data), resources)
