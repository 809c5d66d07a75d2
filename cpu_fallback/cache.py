"""Kernels' machine code on disk, proof against damaged files and a full disk."""

import os
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

_SHIPPED = Path(__file__).parent / "precompiled"  # only a wheel has it


def folders() -> list[Path]:
    """Where newly compiled code may be kept, in order of preference."""
    if named := os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("GPU_REGRESS_CACHE_DIR"):
        return [Path(named)]
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return [Path(__file__).parent / "__pycache__", caches / "gpu-regress"]


def _checksum(code: bytes) -> bytes:
    """Damaged machine code would load, and then crash or miscompute."""
    return zlib.crc32(code, 1).to_bytes(4)


def recall(name: str) -> bytes | None:
    for folder in (_SHIPPED, *folders()):
        with suppress(OSError):
            stored = (folder / f"{name}.kernel").read_bytes()
            if stored[:4] == _checksum(stored[4:]):
                return stored[4:]
    return None


def keep(name: str, code: bytes) -> str | None:
    """Returns what went wrong, if no folder took it."""
    for folder in folders():
        partial = folder / f"{name}.{uuid.uuid4().hex}.part"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(_checksum(code) + code)
            os.replace(partial, folder / f"{name}.kernel")
            return None
        except OSError as error:
            problem = error.strerror
            with suppress(OSError):
                partial.unlink()
    return (
        f"The compiled kernels cannot be kept ({problem}). "
        "Set GPU_REGRESS_CACHE_DIR to another folder."
    )


def obstacle() -> str | None:
    """What `keep` would run into, found without compiling anything."""
    problem = keep(name := f"trial_{uuid.uuid4().hex}", b"")
    for folder in folders():
        with suppress(OSError):
            (folder / f"{name}.kernel").unlink()
    return problem
