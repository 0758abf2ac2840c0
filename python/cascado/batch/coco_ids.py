"""Assigns the image and category ids of COCO results."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, takewhile
from operator import eq
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from cascado.batch.result import BatchResult
from cascado.boxes import is_rescaled

type Id = int | str


class CocoImage(NamedTuple):
    """The id of an image in COCO results, and the scale of its boxes."""

    id: Id
    scale_xy: tuple[float, float] = (1, 1)
    """Converts pixels of the image file to the coordinates of the label file."""


class _ImageEntry(NamedTuple):
    """An element of `images` in a COCO label file. `size` is its declared (width, height)."""

    id: Id
    path_parts: tuple[str, ...]
    size: tuple[float, float]


class SequentialIds:
    """Numbers the categories `labels` and the images from 1, in order of appearance."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.categories: dict[str, Id] = {label: id_ for id_, label in enumerate(labels, 1)}
        self._image_ids = count(1)

    def resolve_image(self, result: BatchResult) -> CocoImage:
        """Return the next unused image id."""
        return CocoImage(next(self._image_ids))


class LabelFileIds:
    """The ids of the COCO label file at `path`, so that results can be scored against it."""

    def __init__(self, path: Path, labels: Sequence[str]) -> None:
        # The label readers are slow to import, and most runs of `detect` need none.
        from cascado.datasets.formats.coco import parse_coco_document
        from cascado.datasets.text import add_record_context, parse_image_size

        self._path = path
        self._entries_by_name: dict[str, list[_ImageEntry]] = defaultdict(list)
        self._sources_by_id: dict[Id, Path] = {}
        document = parse_coco_document(path)
        with add_record_context(path, "a category"):
            names = {
                category["id"]: _normalize_nfc(str(category["name"]).strip())
                for category in document["categories"]
            }
        with add_record_context(path, "an annotation"):
            used_ids = {annotation.get("category_id") for annotation in document["annotations"]}
        for index, image in enumerate(document["images"]):
            with add_record_context(path, f"image {index}"):
                file_path = PureWindowsPath(_normalize_nfc(image["file_name"]))
                size = parse_image_size(image.get("width"), image.get("height"))
                entry = _ImageEntry(image["id"], file_path.parts, size)
                self._entries_by_name[file_path.name].append(entry)
        if len(names) == len(labels) == 1:
            self.categories: dict[str, Id] = dict(zip(labels, names, strict=True))
        else:
            self.categories = {name: self._find_category(name, names, used_ids) for name in labels}

    def resolve_image(self, result: BatchResult) -> CocoImage:
        """Return the listed image whose path shares the most trailing parts with `result.source`.

        The listed paths may be from another machine. Each image may be matched only once.
        """
        path = Path(_normalize_nfc(str(Path(str(result.source)).absolute())))
        entries = self._entries_by_name.get(path.name) if result.frame is None else None
        if not entries:
            raise ValueError(f"{result.source}: is not among the images of {self._path}")
        ranks = [_rank_path_match(entry.path_parts, path.parts) for entry in entries]
        if ranks.count(best_rank := max(ranks)) > 1:
            raise ValueError(f"{result.source}: matches several images of {self._path}")
        entry = entries[ranks.index(best_rank)]
        if earlier_source := self._sources_by_id.get(entry.id):
            raise ValueError(
                f"{result.source}: matches the same image of {self._path} as {earlier_source}"
            )
        self._sources_by_id[entry.id] = path
        assert result.size is not None
        if not is_rescaled(entry.size, result.size):
            return CocoImage(entry.id)
        return CocoImage(entry.id, (entry.size[0] / result.size[0], entry.size[1] / result.size[1]))

    def _find_category(self, label: str, names: dict[Id, str], used_ids: set[Id]) -> Id:
        """Return the id of the category in `names` that equals `label`, ignoring case.

        A category in `used_ids` is preferred, since Roboflow adds an empty parent category that is
        named like the class. Next, the exact name is preferred.
        """
        label = _normalize_nfc(label)
        ranks = {
            category_id: (category_id in used_ids, name == label)
            for category_id, name in names.items()
            if name.casefold() == label.casefold()
        }
        if not ranks:
            raise ValueError(
                f"{self._path}: has no category {label!r}, only {sorted(set(names.values()))}"
            )
        best_rank = max(ranks.values())
        best_ids = [category_id for category_id, rank in ranks.items() if rank == best_rank]
        if len(best_ids) > 1:
            raise ValueError(f"{self._path}: the categories {best_ids} are all named {label!r}")
        return best_ids[0]


def _normalize_nfc(name: str) -> str:
    """Return `name` with composed accents; macOS decomposes those in file names."""
    return unicodedata.normalize("NFC", name)


def _rank_path_match(listed: tuple[str, ...], actual: tuple[str, ...]) -> tuple[int, bool]:
    """Return the number of equal trailing parts, and whether those are all of `listed`."""
    shared_count = sum(takewhile(bool, map(eq, listed[::-1], actual[::-1], strict=False)))
    return shared_count, shared_count == len(listed)
