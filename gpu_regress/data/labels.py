"""Finding labels among those that a fit already knows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import Backend, host
from gpu_regress.data.codes import encode_together
from gpu_regress.data.files import dates
from gpu_regress.data.files.cells import BOOLEAN
from gpu_regress.data.files.numbers import CODE_LIKE, Notation, matches
from gpu_regress.data.values import is_text
from gpu_regress.errors import RegressError

_UNSEEN = "\0unseen"


def plain(labels: pa.Array) -> pa.Array:
    """Without dictionary encoding, and with text in one type."""
    if pa.types.is_dictionary(labels.type):
        if isinstance(labels, pa.ChunkedArray):
            labels = labels.combine_chunks()
        return plain(labels.dictionary).take(labels.indices)
    return labels.cast(pa.large_string()) if is_text(labels.type) else labels


def _parsed(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """The values of a type that some text spells, with null where it spells none."""
    if kind == pa.bool_():
        return pc.if_else(matches(text, BOOLEAN), pc.equal(pc.ascii_lower(text), "true"), None)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        day_first, month_first = map(bool, dates.orders_shown(text))
        if day_first == month_first:
            text = pc.if_else(dates.ends_in_year(text), None, text)
        return dates.read_dates(text, day_first)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        numbers = Notation().read(pc.if_else(matches(text, CODE_LIKE), None, text))
        return numbers.cast(kind) if kind == pa.float32() else numbers
    return pa.nulls(len(text))


def _as_written(name: str, new: pa.Array, known: pa.Array) -> pa.Array:
    """Typed labels in the spelling of a fit's, which a text file left as text, if any match."""
    spellings = known.unique().drop_null()
    values = _parsed(spellings, new.type)
    if values.null_count == len(values):
        return new
    if len(values.drop_null().unique()) < len(values) - values.null_count:
        raise RegressError(
            f"{name!r} holds {new.type} values, but in the fit it held text, in which one such "
            "value had two spellings. Give it as text."
        )
    places = pc.index_in(new.cast(values.type, safe=False), values, skip_nulls=True)
    unseen = pc.if_else(new.is_valid(), pa.scalar(_UNSEEN, spellings.type), None)
    return pc.coalesce(spellings.take(places), unseen)


def _in_one_type(name: str, new: pa.Array, known: pa.Array) -> tuple[pa.Array, pa.Array]:
    new, known = plain(new), plain(known)
    if new.null_count == len(new):
        return pa.nulls(len(new), known.type), known
    if known.null_count == len(known):
        return new, pa.nulls(len(known), new.type)
    if is_text(known.type) and not is_text(new.type):
        new = _as_written(name, new, known)
    elif is_text(new.type) and not pa.types.is_integer(known.type):  # a file's integers are typed
        parsed = _parsed(new, known.type)
        new = parsed if parsed.null_count == new.null_count else new
    if pa.types.is_floating(new.type) and pa.types.is_floating(known.type):
        short = min(new.type, known.type, key=lambda kind: kind.bit_width)
        narrowed = known.cast(short)
        # Labels match as the shorter floats hold them, unless that would merge two of the fit's.
        if short == known.type or len(narrowed.unique()) == len(known.unique()):
            return new.cast(short), narrowed
    same_family = is_text(new.type) == is_text(known.type) and (
        pa.types.is_temporal(new.type) == pa.types.is_temporal(known.type)
    )
    for kind in (known.type, new.type) if same_family else ():
        try:
            converted = new.cast(kind), known.cast(kind)
            if converted[0].cast(new.type) == new and converted[1].cast(known.type) == known:
                return converted
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            continue
    raise RegressError(f"{name!r} holds {new.type} values, but in the fit it held {known.type}.")


def positions(name: str, new: pa.Array, known: pa.Array) -> np.ndarray:
    """Where each new label, or combination of labels, is among the known ones; -1 if nowhere."""
    if pa.types.is_struct(known.type):
        as_table = pa.Table.from_struct_array
        return row_positions(as_table(new), as_table(known), host(1))
    new, known = _in_one_type(name, new, known)
    return pc.index_in(new, known).fill_null(-1).to_numpy()


def row_positions(new: pa.Table, known: pa.Table, backend: Backend) -> np.ndarray:
    """Where each new row of keys is among the known, distinct ones; -1 if nowhere."""
    both = []
    for name in known.column_names:
        pair = _in_one_type(name, new[name].combine_chunks(), known[name].combine_chunks())
        both.append(pa.chunked_array(pair))
    codes = encode_together(known.column_names, both, backend)
    values = codes.from_zero()
    table = np.full(codes.size, -1)
    table[values[len(new) :]] = np.arange(len(known))
    return table[values[: len(new)]]
