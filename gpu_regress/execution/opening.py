"""Choosing the source for whatever was passed as `data`."""

from functools import partial
from typing import Any

from gpu_regress.data.frames import as_frame
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.sources import MemorySource, Source


def open_source(data: Any, resources: Resources) -> Source:
    return MemorySource(partial(as_frame, data), resources)
