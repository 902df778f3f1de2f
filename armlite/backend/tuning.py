"""What `armlite tune` needs of a backend."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

logger = logging.getLogger("armlite.tuning")


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """A backend that has one also declares two options: "tuning_file", which takes a `Path`, and
    the `per_network` "tuning", which is "off", "rapid", "normal" or "exhaustive". At a level, it
    searches in `optimize_subgraph_view` and keeps the winners in the file. "off" uses none."""

    merge: Callable[[Sequence[Path], Path], int]
    """`merge(sources, target)` adds the sources' entries to the file `target`, which may be absent,
    and returns how many it then has. It is called with no sources to check a file early."""
    default_file: Callable[[], Path | None] = lambda: None
    """Where the winners go when the user names no file."""

    @staticmethod
    def report(message: str, *, changed: bool) -> None:
        """Say that one search has ended. It is `changed` if the winner is not the default."""
        logger.info("%s", message, extra={"changed": changed})
