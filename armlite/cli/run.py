"""`armlite run`."""

import argparse
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import RenderableType

from armlite.cli import feeding, flags, output, text_files
from armlite.errors import blame, require
from armlite.graph.tensor import Array, Quantization
from armlite.insight import text
from armlite.insight.report import Report, UsedDevice, device_lines
from armlite.insight.subject import opened

_TOP = 5
_MOST_ROWS = 8
_MOST_VALUES = 16


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_inputs(parser)
    parser.add_argument("--labels", type=Path, metavar="FILE", help="the classes' names")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save outputs as .npz")
    flags.add_json(parser)


@dataclass(frozen=True, kw_only=True)
class _Class:
    index: int
    score: float
    label: str | None


@dataclass(frozen=True, kw_only=True)
class _Input:
    type: str
    file: Path | None


@dataclass(frozen=True, kw_only=True)
class _Output:
    """Its figures are real values, where the output is quantized."""

    type: str
    min: float | None
    max: float | None
    values: list[float] | None
    """All of them, if they are few."""
    top: list[list[_Class]]
    """For each of the first rows, if it is rows of scores."""


@dataclass(frozen=True, kw_only=True)
class _Run(Report):
    model: str
    devices: tuple[UsedDevice, ...]
    inputs: dict[str, _Input]
    outputs: dict[str, _Output]

    def _blocks(self) -> Iterator[RenderableType]:
        yield from device_lines(self.devices)
        for name, given in self.inputs.items():
            yield text.line(f"input {name}: {given.type}, {given.file or 'seeded random values'}")
        for name, result in self.outputs.items():
            span = "" if result.min is None else f", from {result.min:.4g} to {result.max:.4g}"
            yield text.line(f"output {name}: {result.type}{span}")
            if result.values and not result.top:
                yield text.line("  " + " ".join(f"{value:.4g}" for value in result.values))
            for number, row in enumerate(result.top):
                if len(result.top) > 1:
                    yield text.line(f"  row {number}")
                for entry in row:
                    yield text.line(f"  {entry.score:9.3g}  {entry.index:5}  {entry.label or ''}")


def execute(options: argparse.Namespace) -> None:
    output.check_targets(options.model, options.output)
    lines = None if options.labels is None else _label_lines(options.labels)
    files: dict[str, Path] = {}
    keywords = flags.load_keywords(options, options.backends)
    with opened(options.model, feeding.feed(options, files), keywords) as subject:
        arrays, infos = subject.model.run(subject.inputs), subject.model.outputs
        devices = subject.devices
    # Among several outputs a row is as likely to be of class numbers or coordinates as of scores.
    labels: dict[str, dict[int, str]] = {name: {} for name in arrays if len(arrays) == 1}
    if lines is not None:
        labels = _labels(options.labels, lines, arrays)
    if options.output:
        _save(options.output, arrays)
    report = _Run(
        model=subject.name,
        devices=devices,
        inputs={n: _Input(type=_type(x), file=files.get(n)) for n, x in subject.inputs.items()},
        outputs={
            name: _summary(
                array, infos[name].quantization if name in infos else None, labels.get(name)
            )
            for name, array in arrays.items()
        },
    )
    output.show(options, report)
    if options.output:
        output.announce(options, f"wrote {options.output}")


def _label_lines(path: Path) -> list[str]:
    with blame(f"cannot read {str(path)!r}"):
        lines = [line for _, line in text_files.read_lines(path)]
        require(lines, "it has no labels")
    return lines


def _labels(path: Path, lines: list[str], arrays: Mapping[str, Array]) -> dict[str, dict[int, str]]:
    classes = {name: count for name, array in arrays.items() if (count := _classes(array))}
    found = {name: text_files.labels_for(lines, count) for name, count in classes.items()}
    counts = ", ".join(f"{name!r} has {count} classes" for name, count in classes.items())
    one_off = any(abs(len(lines) - count) == 1 for count in classes.values())
    require(
        any(found.values()),
        f"the {len(lines)} lines of {str(path)!r} are not the labels of any output: "
        + (counts or "none is a row of scores")
        + ("; look for a heading or a background class" if one_off else ""),
    )
    return {name: labels for name, labels in found.items() if labels}


def _classes(array: Array) -> int:
    """The length of a row of scores, or 0 if that is not what `array` holds."""
    if array.ndim == 2:
        return array.shape[1] if array.size and array.shape[1] > 1 else 0
    return array.size if array.size > 1 and array.size in array.shape else 0


def _summary(array: Array, label: Quantization | None, labels: dict[int, str] | None) -> _Output:
    values, classes = array.astype(np.float64), _classes(array)
    if label is not None and len(label.scales) == 1:
        values = (values - label.zero_points[0]) * label.scales[0]
    is_scores = classes and labels is not None and (labels or classes == array.size)
    rows = values.reshape(-1, classes)[:_MOST_ROWS] if is_scores else ()
    return _Output(
        type=_type(array),
        min=float(values.min()) if values.size else None,
        max=float(values.max()) if values.size else None,
        values=values.ravel().tolist() if values.size <= _MOST_VALUES else None,
        top=[
            [
                _Class(index=index, score=float(row[index]), label=(labels or {}).get(index))
                for index in np.argsort(-row, kind="stable")[:_TOP].tolist()
            ]
            for row in rows
        ],
    )


def _type(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _save(path: Path, outputs: Mapping[str, Array]) -> None:
    """As `numpy.savez` does, which cannot take an output that is named "file"."""
    with output.writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            key = name.replace("\0", "\\x00")  # A zip file would end the name there.
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
