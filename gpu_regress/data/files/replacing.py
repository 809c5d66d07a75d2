"""Replacing earlier results only once the new ones are whole."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpu_regress.errors import RegressError

MANIFEST = ".gpu-regress.json"  # the names of the files in a folder that we wrote
_STAGING, _LOCK = ".gpu-regress-unfinished-", ".gpu-regress.lock"
# In a staging folder: the manifest for the time of the moves, and the one for afterwards.
_DURING, _AFTER = "both", "final"


def temporary_folder(temp_dir: str | None) -> tempfile.TemporaryDirectory[str]:
    try:
        if temp_dir is not None:
            os.makedirs(temp_dir, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="gpu-regress-", dir=temp_dir)
    except OSError as error:
        raise RegressError(f"Cannot use --temp-dir {temp_dir!r}: {error.strerror}.") from None


def _listed(manifest: Path) -> list[str]:
    try:
        return [n for n in json.loads(manifest.read_bytes())["files"] if Path(n).name == n]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def own_files(folder: Path) -> set[str]:
    """The files that an earlier run wrote into a folder."""
    return {name for name in _listed(folder / MANIFEST) if os.path.isfile(folder / name)}


def refuse_inputs(targets: Iterable[Path], inputs: Collection[Path]) -> None:
    for target in targets:
        if target.exists() and any(map(target.samefile, inputs)):
            raise RegressError(
                f"{str(target)!r} is an input of this job, and would be lost. Write elsewhere."
            )


def check_folder(folder: Path, names: Collection[str], inputs: Collection[Path] = ()) -> None:
    """Refuse a folder in which writing these files would lose something."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise RegressError(f"Cannot write into {str(folder)!r}: {str(nearest)!r} is a file.")
    refuse_inputs((folder / name for name in {*names, *own_files(folder)}), inputs)
    for name in names:
        # In this order, since another writer lists its files before they arrive.
        taken = os.path.lexists(folder / name)
        if taken and (name not in _listed(folder / MANIFEST) or (folder / name).is_dir()):
            raise RegressError(
                f"{str(folder / name)!r} was not written by gpu-regress, so it is not replaced. "
                "Move it, or write to another folder."
            )


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """The system lifts the lock when its process dies. Without `wait`, raises `TimeoutError`."""
    from filelock import FileLock

    with FileLock(folder / _LOCK, blocking=wait):
        try:
            yield
        finally:
            with suppress(OSError):  # filelock knows to start again on a file that is gone
                (folder / _LOCK).unlink()


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same disk, so that moving a file out of it is atomic."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    staging = None
    try:
        with ExitStack() as in_use:
            with _locked(folder):
                _clear_abandoned(folder)
                staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=folder)).absolute()
                in_use.enter_context(_locked(staging))
            yield staging
    finally:
        if staging is not None and not _is_moving(staging):
            _discard(staging)
        with suppress(OSError):  # only a failed run leaves them empty
            for path in created:
                path.rmdir()


def _discard(staging: Path) -> None:
    with suppress(OSError):
        (staging / _AFTER).unlink()  # first, so that what is left never passes for whole
    shutil.rmtree(staging, ignore_errors=True)


def _is_moving(staging: Path) -> bool:
    """Whether its files are whole, and have begun to replace the earlier ones."""
    return os.path.exists(staging / _AFTER) and not os.path.exists(staging / _DURING)


def _clear_abandoned(folder: Path) -> None:
    """Complete or remove what killed runs left. The folder must be locked."""
    for staging in folder.glob(f"{_STAGING}*"):
        if _is_moving(staging):  # a live run would hold the folder's lock
            for move in _remaining_moves(staging, folder):
                os.replace(*move)
            os.replace(staging / _AFTER, folder / MANIFEST)
        with suppress(OSError), _locked(staging, wait=False):
            _discard(staging)


def finish_replacing(folder: Path) -> None:
    """Make a folder's results whole, if a run is moving them into place or was killed at it."""
    if any(map(_is_moving, folder.glob(f"{_STAGING}*"))):
        with _locked(folder):
            _clear_abandoned(folder)


def _flush(path: Path) -> None:
    """Some file systems report a full disk only now."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Where to write what becomes `path` if the block succeeds."""
    with _staging(path.parent) as staging:
        (staging / "new").mkdir()
        yield (draft := staging / "new" / path.name)
        _flush(draft)
        os.replace(draft, path)


@contextmanager
def replacing_folder(folder: Path, last: str) -> Iterator[Path]:
    """Where to write the files that replace ours in `folder` if the block succeeds.

    The file called `last` is the first to go and the last to arrive: it vouches for the rest.
    """
    with _staging(folder) as staging:
        new = staging / "new"
        new.mkdir()
        (staging / "old").mkdir()
        yield new
        names = sorted(os.listdir(new), key=lambda name: (name == last, name))
        for name in names:
            _flush(new / name)
        with _locked(folder):
            _clear_abandoned(folder)
            check_folder(folder, names)
            # Whenever the process dies, the manifest covers every file of ours.
            both = sorted({*own_files(folder), *names})
            for manifest, listed in ((_DURING, both), (_AFTER, names)):
                (staging / manifest).write_text(json.dumps({"files": listed}))
                _flush(staging / manifest)
            _move_all(staging, folder)


def _remaining_moves(staging: Path, folder: Path) -> list[tuple[Path, Path]]:
    new, names = staging / "new", _listed(staging / _AFTER)
    waiting = [name for name in names if (new / name).exists()]
    earlier = own_files(folder) - (set(names) - set(waiting))
    leaving = sorted(earlier, key=lambda name: name not in names[-1:])
    return [(folder / name, staging / "old" / name) for name in leaving] + [
        (new / name, folder / name) for name in waiting
    ]


def _move_all(staging: Path, folder: Path) -> None:
    """All or none: Windows cannot move a file that a spreadsheet has open."""
    begun = []
    try:
        os.replace(staging / _DURING, folder / MANIFEST)
        for move in _remaining_moves(staging, folder):
            begun.append(move)
            os.replace(*move)
    except BaseException:
        for source, target in reversed(begun):
            if os.path.lexists(target) and not os.path.lexists(source):
                os.replace(target, source)
        (staging / _AFTER).unlink()
        raise
    os.replace(staging / _AFTER, folder / MANIFEST)
