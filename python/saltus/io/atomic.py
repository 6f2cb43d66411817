"""Writes a file so that it is either whole or untouched."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(path: Path) -> None:
    """Many network mounts cannot, and what was written is in place all the same."""
    with contextlib.suppress(OSError):
        sync(path)


def _is_stream(path: Path) -> bool:
    """A pipe, a device, or a name for an open descriptor. Renaming a file would destroy it."""
    absolute = path.absolute()
    descriptor = absolute.match("/dev/std*") or absolute.match("/dev/fd/*")
    return descriptor or (path.exists() and not path.is_file() and not path.is_dir())


def check_writable(path: str | os.PathLike[str]) -> None:
    """So that a long job does not end with nowhere to put its result."""
    if _is_stream(Path(path)):
        if not os.access(path, os.W_OK):
            raise PermissionError(f"Cannot write {path}: it is not open to writing.")
        return
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its folder is read-only.")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary name to write to. It takes the place of ``path`` if the block succeeds.

    A pipe or a device stays in place, and is sent the finished file.
    """
    check_writable(path)
    if _is_stream(Path(path)):
        with tempfile.TemporaryDirectory() as folder:
            yield (whole := Path(folder, "whole"))
            # Standard output may be a file that the shell opened for appending.
            with whole.open("rb") as source, open(path, "ab") as stream:
                shutil.copyfileobj(source, stream)
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        temporary.touch(exist_ok=False)
        mode = temporary.stat().st_mode
        yield temporary
        # A library may have put a private file in its place. FAT and many network mounts have no
        # modes to set, which is no reason to lose the file.
        with contextlib.suppress(OSError):
            temporary.chmod(target.stat().st_mode if target.exists() else mode)
        sync(temporary)
        temporary.replace(target)
        sync_folder(target.parent)
    finally:
        temporary.unlink(missing_ok=True)
