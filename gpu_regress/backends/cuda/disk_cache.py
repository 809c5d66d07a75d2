"""What has been found out about this machine's cards, kept between processes."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any


def _path(subject: object) -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = Path(os.environ.get("GPU_REGRESS_CACHE_DIR") or caches / "gpu-regress")
    return folder / f"{hashlib.sha256(repr(subject).encode()).hexdigest()[:32]}.json"


def recall(subject: object) -> Any:
    """The note, or `None` if there is none or it is damaged."""
    try:
        return json.loads(_path(subject).read_bytes())
    except (OSError, ValueError):
        return None


def remember(subject: object, note: Any) -> None:
    with contextlib.suppress(OSError):  # the next process will simply find out again
        _path(subject).parent.mkdir(parents=True, exist_ok=True)
        _path(subject).write_text(json.dumps(note))
