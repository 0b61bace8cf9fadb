"""Counts the examples of each class, and puts the classes in the order that weights index."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness.errors import UsageError

MOST_CLASSES = 2_000_000
_CHUNK = 2**24
_MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".npy")
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_INTEGER = re.compile(r"([+-]?\d+)(?:[.,]0*)?")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+(?:e[+-]?\d+)?", re.I)
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "?", "-", "total", "sum")


class Tally(NamedTuple):
    counts: Mapping[Any, int]
    """By label: all whole numbers, or all names."""
    unit: str
    notes: tuple[str, ...] = ()


def typed_labels(counts: Mapping[str, int], where: object) -> dict[Any, int]:
    """Labels that were read as text, as whole numbers if that is what they are."""
    numbers = {label: match for label in counts if (match := _INTEGER.fullmatch(label))}
    others = [label for label in counts if label not in numbers]
    if not others:
        merged: Counter[int] = Counter()
        for label, match in numbers.items():
            merged[int(match[1])] += counts[label]
        return dict(merged)
    for label in others:
        if _FRACTION.fullmatch(label):
            raise UsageError(f"{where}: the label {label!r} is neither a whole number nor a name")
    is_stray = sum(counts[label] for label in others) * 20 < sum(counts.values())
    if numbers and (is_stray or all(label.lower() in _MISSING for label in others)):
        raise UsageError(f"{where}: the labels are whole numbers, except for {others[0]!r}")
    spellings: dict[str, str] = {}
    for label in others:
        folded = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        # Single letters in both cases are the classes of a character set.
        if spellings.setdefault(folded, label) != label and len(label) > 1:
            raise UsageError(
                f"{where}: the labels {spellings[folded]!a} and {label!a} differ only in letter "
                "case or form; spell them alike, or rename one if they are two classes"
            )
    return dict(counts)


def from_array(path: Path) -> Tally:
    labels = _load(path)
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf":
        first = np.asarray(labels[:1000])
        if np.isin(first, (0, 1)).all() and (first.sum(1) == 1).all():
            raise UsageError(f"{path} looks one-hot: save its argmax(1), the class indices")
    return Tally(_count(labels, path), "rows" if labels.squeeze().ndim <= 1 else "pixels")


def from_class_folders(folder: Path) -> Tally:
    classes = [entry for entry in folder.iterdir() if entry.is_dir() and _is_content(entry.name)]
    if not classes:
        raise UsageError(f"{folder} has no subfolder for each class; for label images, use --masks")
    return Tally({entry.name: sum(1 for _ in _files(entry)) for entry in classes}, "files")


def from_masks(folder: Path) -> Tally:
    if not folder.is_dir():
        raise UsageError(f"there is no folder {folder}")
    files = sorted(_files(folder))
    masks = [path for path in files if path.suffix.lower() in _MASK_SUFFIXES]
    if not masks:
        raise UsageError(
            f"{folder} has no label images ({', '.join(_MASK_SUFFIXES)}; JPEG blurs labels)"
        )
    counts: Counter[Any] = Counter()
    for path in masks:
        for frame in [_load(path)] if path.suffix.lower() == ".npy" else _frames(path):
            counts.update(_count(frame, path))
    skipped = len(files) - len(masks)
    notes = [f"{len(masks):,} images were read."]
    notes += [f"{skipped:,} files of other kinds were skipped."] if skipped else []
    return Tally(counts, "pixels", tuple(notes))


def in_order(tally: Tally, classes: int | None, ignored: int | None) -> tuple[list[Any], list[int]]:
    """The classes and their counts. Whole numbers index them, and names sort as in ImageFolder."""
    skipped = {-100} if ignored is None else {ignored, str(ignored)}
    counts = {label: count for label, count in tally.counts.items() if label not in skipped}
    if not any(counts.values()):
        raise UsageError("there are no labels to count")
    labels = sorted(counts)
    if isinstance(labels[0], str):
        if classes not in (None, len(labels)):
            raise UsageError(f"--num-classes is {classes}, but there are {len(labels)} class names")
        return labels, [counts[label] for label in labels]

    is_lone_255 = labels[-1] == 255 and max(labels[:-1], default=0) < 200 and classes is None
    count = classes or labels[-1] + 1
    for label in (labels[0], labels[-1]):
        if not 0 <= label < count or (is_lone_255 and label == 255):
            where = (
                "far above the rest" if is_lone_255 and label == 255 else f"outside 0..{count - 1}"
            )
            more = ", or --num-classes 256 if it is a class" if is_lone_255 else ""
            raise UsageError(
                f"the label {label} is {where}: "
                f"pass --ignore-index {label} if it marks what to skip{more}"
            )
    if count > MOST_CLASSES:
        raise UsageError(f"that makes {count:,} classes, and the most is {MOST_CLASSES:,}")
    return list(range(count)), [counts.get(label, 0) for label in range(count)]


def _is_content(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _files(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if _is_content(entry.name):
            yield from _files(entry) if entry.is_dir() else [entry]


def _load(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError, EOFError) as error:
        raise UsageError(f"cannot read {path} as an array of plain labels: {error}") from error


def _frames(path: Path) -> Iterator[np.ndarray]:
    from PIL import Image, ImageSequence

    try:
        with Image.open(path) as image:
            for frame in ImageSequence.Iterator(image):
                pixels = np.asarray(frame)  # a palette image gives its indices, not its colours
                if pixels.ndim == 3:
                    colours = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
                    if np.any(colours != colours[..., :1]):
                        raise UsageError(
                            f"{path} holds colours, not labels: save it with a palette"
                        )
                    pixels = colours[..., 0]
                yield pixels
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"cannot read {path} as an image: {error}") from error


def _count(labels: np.ndarray, where: Path) -> dict[Any, int]:
    if labels.dtype.kind not in "biufUS":
        raise UsageError(f"{where} holds {labels.dtype}, not labels")
    counts: Counter[Any] = Counter()
    flat = labels.ravel("K")
    for start in range(0, flat.size, _CHUNK):
        part = flat[start : start + _CHUNK]
        if part.dtype.kind == "b":
            part = part.view(np.uint8) != 0
        if part.dtype.kind in "bu" and part.itemsize <= 2:
            tallied = np.bincount(part)
            values, times = np.flatnonzero(tallied), tallied[tallied > 0]
        else:
            values, times = np.unique(part, return_counts=True)
        if values.dtype.kind == "f":
            for value in values[~np.isfinite(values) | (values != np.floor(values))]:
                raise UsageError(f"{where}: the label {value} is not a whole number")
            values = values.astype(np.int64)
        values = values.astype(str) if values.dtype.kind == "S" else values
        counts.update(dict(zip(values.tolist(), times.tolist(), strict=True)))
    return typed_labels(counts, where) if labels.dtype.kind in "US" else counts
