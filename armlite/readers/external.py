"""Weights that a model keeps in other files. A model may name only files that lie with it."""

import os
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from armlite.errors import ArmliteError, require

_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


@dataclass(frozen=True)
class Folder:
    """The folder of a model. `model` is its absolute path as it was given, links unresolved."""

    model: Path


class FileRange(NamedTuple):
    """Bytes of a regular file. The path has no links left in it."""

    path: Path
    offset: int
    length: int


def locate(folder: Folder | None, name: str, offset: int, length: int) -> FileRange:
    """Check that the model may read these bytes of the file `name`, and that they are there."""
    if folder is None:
        raise ArmliteError(
            f"its data is in the file {name!r}, which can only be found beside the model; "
            "give the model's path instead of its content"
        )
    spelled = PureWindowsPath(name)  # It takes both kinds of slash.
    outside = f"its data file {name!r} is outside the model's folder"
    require(not spelled.anchor and ".." not in spelled.parts, outside)
    require("\0" not in name, f"{name!r} is not the name of a file")
    home = folder.model.parent
    path = _real(home / name)
    require(
        path.is_relative_to(_real(home)) or _among_blobs(home / name, folder.model),
        f"{outside}; put a copy in place of the link",
    )
    require(os.path.isfile(path), f"its data file {name!r} is not in {str(home)!r}")
    require(
        length >= 0 and 0 <= offset <= path.stat().st_size - length,
        f"its data file {name!r} has no {length} bytes at offset {offset}",
    )
    return FileRange(path, offset, length)


def read_range(where: FileRange) -> bytes:
    try:
        with where.path.open("rb") as file:
            file.seek(where.offset)
            data = file.read(where.length)
    except OSError as error:
        raise ArmliteError(f"cannot read {str(where.path)!r}: {error.strerror}") from error
    require(len(data) == where.length, f"{str(where.path)!r} has been cut short")
    return data


def _among_blobs(data: Path, model: Path) -> bool:
    """Whether both are links into one folder, as in the Hugging Face cache.

    There a repository's blob can itself be a link, into a store that the whole cache shares:
    `<cache>/<repository>/blobs/<name>` leads to `<cache>/blobs/<prefix>/<hash>`.
    """
    if not (os.path.islink(model) and os.path.islink(data)):
        return False
    blobs, found = _linked_folder(model), _real(data).parent
    if found in (blobs, _real(model).parent):
        return True
    store = blobs.parent.parent / "blobs"
    return (
        _linked_folder(data) == blobs
        and found.parent == store
        and os.path.isfile(store / _SHARED_STORE_MARKER)
    )


def _linked_folder(link: Path) -> Path:
    """The folder of what `link` names, which may be another link."""
    return _real((link.parent / link.readlink()).parent)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links, before 3.13.
