"""Finds the images that label files refer to, also if their paths come from another machine.

A *listed* image is one of many whose paths a label file records, as in COCO. A *paired* image has
a label file of its own, as in VOC and YOLO.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from cascado import paths
from cascado.datasets.label_set import find_split_word
from cascado.datasets.limits import MAX_PATH_PARTS
from cascado.paths import casefold_name, is_image, make_absolute, remove_image_suffix

type _Matches = Iterator[list[Path]]
"""The images that each lookup finds, from the most reliable lookup to the least."""

_LABEL_DIRECTORIES = ("annotations", "annotation", "labels")
_IMAGE_DIRECTORIES = (
    *("images", "pos", "PNGImages", "JPEGImages", "originalPics"),
    *("data", "img", "imgs", "photos"),
)
# Label Studio prefixes a hash to the name of an uploaded (`-`) or downloaded (`__`) file.
_HASH_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)")
_URL_PARAMETERS = re.compile(r"^.*?\?d=|\?\w+=.*")


class ImageResolver:
    """Resolves image paths regardless of letter case, and lists each directory only once."""

    def __init__(self) -> None:
        self.find_entries = cache(self._match_entries)
        self.list_images = cache(self._filter_images)
        self.find_paired_images = cache(self._find_first_match)
        self._get_search_hints = cache(_derive_search_hints)
        self._list_names = cache(paths.list_names)
        self._get_name_index = cache(self._build_name_index)
        self._get_upload_index = cache(self._build_upload_index)
        self._get_image_directories = cache(self._collect_image_directories)
        self._get_sole_image_directory = cache(self._find_sole_image_directory)
        self._has_hashed_files = cache(self._scan_for_hashed_files)
        self._label_files_with_hashes: set[Path] = set()
        self._label_files_by_image: dict[Path, Path] = {}
        self._listed_paths: dict[tuple[Path, Path], str] = {}
        self.visited_background_lists: set[Path] = set()
        """OpenCV's `bg.txt` files that have been read; several label files may share one."""

    def register_paired_image(self, label_file: Path, path: str | None) -> Path | None:
        """Return the image of the per-image `label_file`, which records `path`, or None.

        Raise `ValueError` if the image already has another label file.
        """
        if image := _select_unique_match(label_file, self._match_paired(label_file, path)):
            first_file = self._label_files_by_image.setdefault(image, label_file)
            if first_file != label_file and make_absolute(first_file) != make_absolute(label_file):
                raise ValueError(f"{label_file}: labels {image}, as {first_file} does")
        return image

    def register_listed_image(self, label_file: Path, path: str, split: str = "") -> Path | None:
        """Return `find_listed_image`; raise `ValueError` if two paths resolve to one image."""
        image = self.find_listed_image(label_file, path, split)
        if (
            image
            and (first_path := self._listed_paths.setdefault((label_file, image), path)) != path
        ):
            first, second = PureWindowsPath(first_path), PureWindowsPath(path)
            if first != second:
                raise ValueError(f"{label_file}: both '{first}' and '{second}' resolve to {image}")
        return image

    def find_listed_image(self, label_file: Path, path: str, split: str = "") -> Path | None:
        """Return the image at `path` of `label_file`, or None; `split` may name its directory."""
        directory, splits = self._get_search_hints(label_file, split)
        has_hashes = label_file in self._label_files_with_hashes or "upload" in path
        matches = self._match_path(directory, path, splits, has_hashes)
        return _select_unique_match(f"{label_file}: {path!r}", matches)

    def has_image(self, label_file: Path, path: str | None = None) -> bool:
        """Return whether an image matches `path` or the name of the per-image `label_file`."""
        return any(self._match_paired(label_file, path))

    def detect_hash_prefixes(self, label_file: Path, image_paths: Iterable[str]) -> None:
        """Record whether the `image_paths` of `label_file` have Label Studio's hash prefixes."""
        # Parsing a path is slow, and few paths contain a hash anywhere.
        candidates = filter(_HASH_PREFIX.search, image_paths)
        if any(_has_hash_prefix(PureWindowsPath(path).name) for path in candidates):
            self._label_files_with_hashes.add(label_file)

    def find_label_directories(self, image_directory: Path) -> list[Path]:
        """Return the directories that mirror `image_directory`: labels/val for images/val."""
        for ancestor in (image_directory, *image_directory.parents):
            if casefold_name(ancestor.name) in map(casefold_name, _IMAGE_DIRECTORIES):
                subpath = image_directory.relative_to(ancestor).parts
                for name in reversed(_LABEL_DIRECTORIES):
                    if directories := self.find_paths(ancestor.parent, [name, *subpath]):
                        return directories
        return []

    def find_paths(self, root: Path, names: Iterable[str]) -> list[Path]:
        """Return the paths below `root` whose components are `names`, in any letter case."""
        matches = [root]
        for name in names:
            matches = [entry for match in matches for entry in self._find_by_name(match, name)]
        return matches

    def _match_paired(self, label_file: Path, path: str | None) -> _Matches:
        """Yield the images that match `path`, if any, and then the name of `label_file`."""
        if path:
            parent = make_absolute(label_file.parent)
            yield from self._match_path(parent, path, (), self._has_hashed_files(parent))
        yield self.find_paired_images(label_file)

    def _find_first_match(self, label_file: Path) -> list[Path]:
        """Return the images that best match the name of `label_file`."""
        return next(filter(None, self._match_stem(label_file)), [])

    def _match_stem(self, label_file: Path) -> _Matches:
        """Yield the images that match the name of `label_file`."""
        parent = make_absolute(label_file.parent)
        directories = self._get_image_directories(parent, ())
        for directory in directories:
            yield self._find_images(directory, label_file.stem)
        if _has_hash_prefix(label_file.stem, self._has_hashed_files(parent)):
            yield from self._match_uploads(directories, label_file.stem)

    def _match_path(
        self, label_directory: Path, path: str, splits: tuple[str, ...], has_hashes: bool
    ) -> _Matches:
        """Yield the images that match `path`: literally, then by ever shorter suffixes of it.

        `splits` are possible names of the image directory. `has_hashes` allows a hash prefix that
        consists of digits only.
        """
        for variant in (path, path.replace("\\", "/")):
            if (file := label_directory / variant).is_file():
                yield [file.parent.resolve() / file.name if ".." in file.parts else file]
        image_directories = self._get_image_directories(label_directory, splits)
        for variant in dict.fromkeys([path, unquote(_URL_PARAMETERS.sub("", path))]):
            if not (parts := PureWindowsPath(variant).parts):
                continue
            *parent_names, name = parts[-MAX_PATH_PARTS:]
            # The path starts at the data set's root, or anywhere on another machine.
            directories = [
                directory
                for start in range(len(parent_names))
                for root in (*image_directories, *label_directory.parents[:3])
                for directory in self.find_paths(root, parent_names[start:])
            ] + image_directories
            # The image may have been converted to another format after labelling.
            for candidate in dict.fromkeys([name, remove_image_suffix(name)]):
                for directory in directories:
                    yield self._find_images(directory, candidate)
            if _has_hash_prefix(name, has_hashes):
                yield from self._match_uploads(directories, name)

    def _match_uploads(self, directories: list[Path], name: str) -> _Matches:
        """Yield the images in `directories` that Label Studio would store as `name`."""
        original = PureWindowsPath(unquote(_HASH_PREFIX.sub("", name, count=1))).name
        for directory in directories:
            yield self._find_images(directory, original)
            yield self._get_upload_index(directory).get(_sanitize_upload_name(original), [])

    def _collect_image_directories(self, parent: Path, splits: tuple[str, ...]) -> list[Path]:
        """Return the directories to search for the images of the label files in `parent`.

        The most likely comes first. `splits` are possible names of a subdirectory.
        """
        # annotations/set06/V000 pairs with images/set06/V000, or with set06/V000.
        mirrors = [
            (ancestor.parent, parent.relative_to(ancestor).parts)
            for ancestor in (parent, *parent.parents)
            if ancestor.name.lower() in _LABEL_DIRECTORIES
        ]
        directories = [parent]
        for root, subpath in [(parent, ()), *mirrors]:
            for suffix in (*([split] for split in dict.fromkeys(splits) if split), []):
                for prefix in (*([name] for name in _IMAGE_DIRECTORIES), []):
                    directories += self.find_paths(root, [*prefix, *subpath, *suffix])
        # Otherwise an image that is missing from valid/ would pair with another split's image.
        if not (find_split_word(parent.name) and self.list_images(parent)):
            for name in _IMAGE_DIRECTORIES:
                directories += self.find_paths(parent.parent, [name])
        if splits and not any(map(self.list_images, directories)):
            directories += self._get_sole_image_directory(parent)
        return list(dict.fromkeys(directories))

    def _find_sole_image_directory(self, parent: Path) -> list[Path]:
        """Return the subdirectory of `parent` that holds images, or [] unless there is just one."""
        entries = (parent / name for name in self._list_names(parent))
        directories = list(filter(self.list_images, entries))
        return directories if len(directories) == 1 else []

    def _find_images(self, directory: Path, name: str) -> list[Path]:
        """Return the images called `name` in `directory`, preferring decodable formats."""
        images = list(filter(is_image, self._find_by_name(directory, name)))
        # A camera stores a raw file beside each JPEG.
        return [image for image in images if not paths.is_unsupported_image(image)] or images

    def _find_by_name(self, directory: Path, name: str) -> list[Path]:
        """Return the entries called `name` in `directory`, preferring the exact letter case.

        An image also matches by its name without the suffix.
        """
        entry_names = self._get_name_index(directory).get(casefold_name(name), [])
        matches = [directory / entry_name for entry_name in entry_names]
        return [entry for entry in matches if name in (entry.name, entry.stem)] or matches

    def _match_entries(self, directory: Path, pattern: str) -> list[Path]:
        """Return the entries of `directory` whose name matches `pattern`, in any letter case."""
        regex = re.compile(pattern, re.IGNORECASE)
        return [directory / name for name in self._list_names(directory) if regex.fullmatch(name)]

    def _filter_images(self, directory: Path) -> list[Path]:
        """Return the entries of `directory` that have an image suffix."""
        return list(filter(is_image, (directory / name for name in self._list_names(directory))))

    def _scan_for_hashed_files(self, directory: Path) -> bool:
        """Return whether an entry of `directory` has Label Studio's hash prefix."""
        return any(map(_has_hash_prefix, self._list_names(directory)))

    def _build_name_index(self, directory: Path) -> dict[str, list[str]]:
        """Return the names in `directory` by casefolded name, and those of images also by stem."""
        # Ancestors are indexed too, and may have thousands of entries: a `Path` for each is slow.
        index = defaultdict(list)
        for name in self._list_names(directory):
            for key in {name, remove_image_suffix(name)}:
                index[casefold_name(key)].append(name)
        return index

    def _build_upload_index(self, directory: Path) -> dict[str, list[Path]]:
        """Return the images of `directory`, keyed by `_sanitize_upload_name`."""
        index = defaultdict(list)
        for image in self.list_images(directory):
            index[_sanitize_upload_name(image.name)].append(image)
        return index


def _derive_search_hints(label_file: Path, split: str) -> tuple[Path, tuple[str, ...]]:
    """Return the absolute directory of `label_file`, and possible names of its image directory."""
    # instances_val2017.json pairs with val2017/, and train_labels.csv with train/.
    stem = label_file.stem
    splits = split, stem.partition("_")[2], stem.rpartition("_")[2], find_split_word(stem) or ""
    return make_absolute(label_file.parent), splits


def _has_hash_prefix(name: str, allow_digits: bool = False) -> bool:
    """Return whether `name` starts with Label Studio's hash of eight hexadecimal digits.

    Eight decimal digits are more often a date, so they count only if `allow_digits` is set.
    """
    return bool(_HASH_PREFIX.match(name)) and (allow_digits or not name[:8].isdecimal())


def _sanitize_upload_name(name: str) -> str:
    """Return the casefolded stem of `name` without the punctuation that Label Studio removes."""
    return re.sub(r"[^-\w.]", "", casefold_name(remove_image_suffix(name)).replace(" ", "_"))


def _select_unique_match(subject: Path | str, matches: _Matches) -> Path | None:
    """Return the first image of `matches`, or None; raise an error about `subject` on a tie."""
    images = next(filter(None, matches), [])
    if len(images) > 1:
        raise ValueError(f"{subject}: matches several images: {[image.name for image in images]}")
    return images[0] if images else None
