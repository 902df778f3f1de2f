"""A command's report on the standard output: in colour on a terminal, else plain, or as JSON."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rich.console import Console, RenderableType

from armlite.errors import require
from armlite.files import replacing
from armlite.insight import text
from armlite.insight.report import Report


def show(options: argparse.Namespace, report: Report) -> None:
    if options.json:
        print(json.dumps(report.to_dict(), indent=2, allow_nan=False))
    else:
        say(report._shown(getattr(options, "all", False), "--all"))


def say(what: RenderableType, style: str = "") -> None:
    what = text.line(what, style) if isinstance(what, str) else what
    if sys.stdout.isatty():
        Console().print(what)
    else:
        print(text.plain(what), flush=True)


def check_targets(model: Path, *paths: Path | None) -> None:
    """Refuse a file that cannot be written before the work is done, and not after."""
    for path in filter(None, paths):
        fault = f"cannot write {str(path)!r}"
        require(path.parent.is_dir(), f"{fault}: there is no folder {str(path.parent)!r}")
        require(not path.is_dir(), f"{fault}: it is a folder")
        same = path.exists() and model.exists() and path.samefile(model)
        require(not same, f"{fault}: it is the model itself")


@contextmanager
def writing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """A file that the user named. A command that is stopped leaves it whole, or as it was."""
    real = Path(os.path.realpath(path))
    try:
        stays = _must_stay(path, real)
        with path.open("wb") if stays else replacing(real, durable=durable) as file:
            yield file
    except OSError as error:
        error.filename = str(path)
        raise


def _must_stay(path: Path, real: Path) -> bool:
    """A device, a pipe, an open descriptor, or a file that we may not replace."""
    if os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return True
    may_replace = os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)
    return path.exists() and not (path.is_file() and may_replace and not os.path.ismount(real))


def write_text(path: Path, content: str, *, durable: bool = False) -> None:
    with writing(path, durable=durable) as file:
        file.write(content.encode(errors="replace"))


def show_and_write(
    options: argparse.Namespace,
    report: Report,
    files: Sequence[tuple[Path | None, Callable[[], str]]],
) -> None:
    """The files come first, so they are there even if the reader of a pipe leaves early."""
    wanted = [(path, render) for path, render in files if path is not None]
    for path, render in wanted:
        write_text(path, render())
    show(options, report)
    for path, _ in wanted:
        announce(options, f"wrote {path}")


def announce(options: argparse.Namespace, message: str, style: str = "") -> None:
    """A line beside the report, for which JSON has no place."""
    if not options.json:
        say(message, style)
