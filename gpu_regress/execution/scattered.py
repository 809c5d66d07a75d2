"""Arrays whose groups' rows are scattered, when `memory` has no room for a sorted copy of them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from gpu_regress.backends import host, is_on_device
from gpu_regress.data.frames import Frame
from gpu_regress.data.groups import are_together, take_rows
from gpu_regress.data.labels import plain
from gpu_regress.data.values import to_arrow
from gpu_regress.execution.hashing import buckets_of
from gpu_regress.execution.in_memory import fit_frame
from gpu_regress.execution.joining import join_groups
from gpu_regress.execution.resources import Resources
from gpu_regress.formula.parse import Formula
from gpu_regress.models.fitted import Fitted
from gpu_regress.spec import Spec

_MOST_PARTS = 256  # each row's part is held in a byte
_VALUE_BYTES = 32  # gathered, converted and sorted; parts are uneven, so twice as many are made
_HASHING_BYTES = 128  # for each row


def fit_in_memory(resources: Resources, spec: Spec, formula: Formula, frame: Frame) -> Fitted:
    """`fit_frame`, but of such arrays some whole groups at a time."""
    n_parts = _count_parts(resources, spec, frame)
    if resources.memory is None or n_parts <= 1:
        return fit_frame(resources, spec, formula, frame)
    step = resources.memory // _HASHING_BYTES
    spans = [slice(start, start + step) for start in range(0, frame.n_rows, step)]
    key, parts = frame[spec.by[0]], np.empty(frame.n_rows, np.uint8)
    for span in spans:
        labels = pa.chunked_array([plain(to_arrow(key[span]).combine_chunks())])
        parts[span] = buckets_of([labels], len(labels), n_parts)

    def rows_of(part: int) -> np.ndarray:
        return np.concatenate([np.flatnonzero(parts[span] == part) + span.start for span in spans])

    frames = (_some_rows(frame, rows) for rows in map(rows_of, range(n_parts)) if len(rows))
    return join_groups(
        (fit_frame(resources, spec, formula, each) for each in frames), resources.host
    )


def _count_parts(resources: Resources, spec: Spec, frame: Frame) -> int:
    if resources.memory is None or frame.matrix is None or frame.group_size or not spec.by:
        return 1
    columns = [frame[name] for name in frame.names]
    # A matrix of responses goes a block at a time in any case, so here it counts as one column.
    is_small = frame.n_rows * len(columns) * _VALUE_BYTES <= resources.memory
    if is_small or any(map(is_on_device, columns)):
        return 1
    if are_together(spec.by[0], frame[spec.by[0]], resources.host):
        return 1
    width = sum(each.shape[1] if getattr(each, "ndim", 1) == 2 else 1 for each in columns)
    return min(2 * frame.n_rows * width * _VALUE_BYTES // resources.memory, _MOST_PARTS)


def _some_rows(frame: Frame, rows: np.ndarray) -> Frame:
    return replace(
        frame,
        n_rows=len(rows),
        read=lambda name: take_rows(frame[name], rows, host()),
        describe_row=lambda row: frame.describe_row(rows[row]),
        matrix=None,
        _columns={},
    )
