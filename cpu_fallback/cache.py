"""Numba's cache of compiled kernels, made proof against damaged files and a full disk."""

import logging
import pickle
import zlib
from functools import cache
from typing import Any

from numba.core.caching import FunctionCache

_log = logging.getLogger("gpu_regress.compile")


@cache
def _warn(problem: str) -> None:
    _log.warning(
        "gpu-regress: compiled kernels cannot be kept (%s); set NUMBA_CACHE_DIR to another folder",
        problem,
    )


class _CheckedCache(FunctionCache):
    """Each entry has a checksum: damaged machine code would load, and then crash or miscompute."""

    def _load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            checksum, entry = self._cache_file.load(self._index_key(sig, target_context.codegen()))
            is_whole = zlib.crc32(entry) == checksum
        except Exception:  # there is no entry, or its pickle is damaged and may raise anything
            return None
        return self._impl.rebuild(target_context, pickle.loads(entry)) if is_whole else None

    def _save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        key = self._index_key(sig, data.codegen)
        entry = self._cache_file._dump(self._impl.reduce(data))
        try:
            self._impl.locator.ensure_cache_path()
            try:
                self._cache_file._load_index()
            except Exception:
                self.flush()
            self._cache_file.save(key, (zlib.crc32(entry), entry))
        except OSError as error:
            _warn(error.strerror)


def keep_on_disk(dispatcher: Any) -> None:
    try:
        dispatcher._cache = _CheckedCache(dispatcher.py_func)
    except RuntimeError:
        _warn("no folder can be written")
