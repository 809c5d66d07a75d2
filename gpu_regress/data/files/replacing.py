"""Replacing earlier results only once the new ones are whole."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpu_regress.errors import RegressError

MANIFEST = ".gpu-regress.json"  # the names of the files in a folder that we wrote
_STAGING = ".gpu-regress-unfinished-"


def temporary_folder(temp_dir: str | None) -> tempfile.TemporaryDirectory[str]:
    try:
        if temp_dir is not None:
            os.makedirs(temp_dir, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="gpu-regress-", dir=temp_dir)
    except OSError as error:
        raise RegressError(f"Cannot use --temp-dir {temp_dir!r}: {error.strerror}.") from None


def own_files(folder: Path) -> set[str]:
    """The files that an earlier run wrote into a folder."""
    try:
        listed = set(json.loads((folder / MANIFEST).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    return {path.name for path in folder.iterdir() if path.name in listed and path.is_file()}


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
    own = own_files(folder)
    refuse_inputs((folder / name for name in {*names, *own}), inputs)
    for name in names:
        if name not in own and os.path.lexists(folder / name):
            raise RegressError(
                f"{str(folder / name)!r} was not written by gpu-regress, so it is not replaced. "
                "Move it, or write to another folder."
            )


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same disk, so that moving a file out of it is atomic."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(folder)
    staging = Path(tempfile.mkdtemp(prefix=f"{_STAGING}{os.getpid()}-", dir=folder)).absolute()
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):  # only a failed run leaves them empty
            for path in created:
                path.rmdir()


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(f"{_STAGING}*"):
        import psutil

        process = path.name.removeprefix(_STAGING).split("-")[0]
        if process.isdigit() and not psutil.pid_exists(int(process)):
            shutil.rmtree(path, ignore_errors=True)


def _flush(path: Path) -> None:
    """Some file systems report a full disk only now."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Where to write what becomes `path` if the block succeeds."""
    with _staging(path.parent) as staging:
        yield staging / path.name
        _flush(staging / path.name)
        os.replace(staging / path.name, path)


@contextmanager
def replacing_folder(folder: Path, last: str) -> Iterator[Path]:
    """Where to write the files that replace ours in `folder` if the block succeeds.

    The file called `last` is the first to go and the last to arrive: it vouches for the rest.
    """
    with _staging(folder) as staging:
        new, old = staging / "new", staging / "old"
        new.mkdir()
        old.mkdir()
        yield new
        names = sorted((path.name for path in new.iterdir()), key=lambda name: name == last)
        check_folder(folder, names)
        earlier = sorted(own_files(folder), key=lambda name: name != last)
        for name in names:
            _flush(new / name)
        # Whenever the process dies, the manifest covers every file of ours.
        for manifest, listed in (("both", {*earlier, *names}), ("final", names)):
            (staging / manifest).write_text(json.dumps({"files": sorted(listed)}))
        os.replace(staging / "both", folder / MANIFEST)
        _move_all(
            [(folder / name, old / name) for name in earlier]
            + [(new / name, folder / name) for name in names]
        )
        os.replace(staging / "final", folder / MANIFEST)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """All or none: Windows cannot move a file that a spreadsheet has open."""
    begun = []
    try:
        for move in moves:
            begun.append(move)
            os.replace(*move)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                os.replace(target, source)
        raise
