"""Resolves the splits and the background images of YOLO label directories.

As in Ultralytics, a split in `data.yaml` is a directory of images at any depth, or a text file
that lists images. Darknet has such lists without a `data.yaml`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path, PureWindowsPath

from cascado.datasets.formats import yolo
from cascado.datasets.formats.yolo_metadata import YoloMetadata
from cascado.datasets.image_resolver import ImageResolver
from cascado.datasets.label_set import LabelSet, find_split_word
from cascado.datasets.limits import MAX_PATH_PARTS
from cascado.datasets.text import read_list_lines, read_prefix
from cascado.paths import casefold_name, is_image, list_files, make_absolute


class YoloLayout:
    """Groups the YOLO label files below one root directory into the splits that it declares."""

    def __init__(
        self, root: Path, resolver: ImageResolver, config_file: Path | None = None
    ) -> None:
        """Read the directory `root`; `config_file` is a YAML file that the user passed, if any."""
        self._root, self._resolver = make_absolute(root), resolver
        self._metadata = YoloMetadata(
            self._root, resolver, config_file and make_absolute(config_file)
        )
        self._find_lists_in = cache(self._scan_for_lists)
        self._find_label_files = cache(self._map_images_to_label_files)
        self._discovered_label_files: dict[Path, list[Path]] = defaultdict(list)

    def resolve_sets(self, directory_sets: list[LabelSet]) -> list[LabelSet]:
        """Return `directory_sets` regrouped by declared split, with class names and backgrounds."""
        for label_set in directory_sets:
            for file in label_set.files:
                for image in self._resolver.find_paired_images(file):
                    self._discovered_label_files[image].append(make_absolute(file))
        directories = [make_absolute(label_set.location) for label_set in directory_sets]
        declared = []
        for config_file in filter(
            None, dict.fromkeys(map(self._metadata.find_config, directories))
        ):
            declared += self.build_config_splits(config_file)
        declared_directories = {label_set.location for label_set in declared}
        undeclared = (path for path in directories if path not in declared_directories)
        for directory in filter(None, dict.fromkeys(map(self._find_list_directory, undeclared))):
            for split, list_file in self._find_lists_in(directory):
                declared += self._build_split(split, [list_file], None)
        return declared + self._build_remaining_sets(directory_sets, declared)

    def build_config_splits(self, config_file: Path) -> list[LabelSet]:
        """Return a set for each label directory of each split in `config_file`."""
        sets: list[LabelSet] = []
        for split, entries in self._metadata.read_config(config_file).split_paths.items():
            paths = {entry: self._resolve_entry(config_file, entry) for entry in entries}
            existing = dict.fromkeys(filter(None, paths.values()))
            if split_sets := self._build_split(split, existing, config_file):
                missing = [entry for entry, path in paths.items() if path is None]
                causes = [(config_file, f"cannot find {entry!r} of `{split}`") for entry in missing]
                first, *others = split_sets
                sets += [replace(first, missing_paths=(*first.missing_paths, *causes)), *others]
        return sets

    def _resolve_entry(self, config_file: Path, entry: str) -> Path | None:
        """Return the directory or list file that `entry`, a value of `config_file`, refers to."""
        directory = config_file.parent
        path = Path(self._metadata.read_config(config_file).root_path, entry)
        literal = make_absolute(directory / path)
        is_explicit = config_file == self._metadata.explicit_config_file
        is_local = literal.is_relative_to(directory)
        # Roboflow writes ../train/images for a directory inside the export.
        if literal.exists() and (is_local or (is_explicit and not entry.startswith("../"))):
            return literal
        # The data set was moved, so only a suffix of the path exists.
        parts = path.parts[-MAX_PATH_PARTS:]
        is_absolute = bool(PureWindowsPath(entry).anchor) or entry.startswith("../")
        for start in range(len(parts)):
            # A missing valid/images must not resolve to images/, which is another split.
            if start and len(parts) - start == 1 and casefold_name(parts[start]) == "images":
                is_entry_suffix = len(Path(entry).parts) > 1
                if is_entry_suffix and (not is_absolute or find_split_word(parts[start - 1])):
                    break
            if matches := self._resolver.find_paths(directory, parts[start:]):
                return matches[0]
        is_allowed = is_explicit or literal.is_relative_to(self._root)
        return literal if is_allowed and literal.exists() else None

    def _build_split(
        self, split: str, paths: Iterable[Path], config_file: Path | None
    ) -> list[LabelSet]:
        """Return a set for each label directory of `split`, which `config_file` may declare.

        `paths` are its image directories and list files. The first set holds the backgrounds and
        the missing images.
        """
        label_files: list[Path] = []
        images: list[Path] = []
        missing: list[tuple[Path, str]] = []
        for path in paths:
            if path.is_dir():
                path_images, files = self._scan_image_directory(path)
            else:
                path_images, files = self._read_image_list(path, missing)
            images += path_images
            # The label directory may have a name that does not mirror the images'.
            discovered = (
                file for image in path_images for file in self._discovered_label_files[image]
            )
            label_files += files or discovered
        backgrounds = filter(self._is_in_scope, self._find_unlabelled(images, label_files))
        files_by_directory = defaultdict(list)
        for file in filter(self._is_in_scope, dict.fromkeys(label_files)):
            files_by_directory[file.parent].append(file)
        # A split without any label file is unlabelled data, not backgrounds.
        sets = [
            self._metadata.add_class_names(LabelSet(directory, tuple(files), split), config_file)
            for directory, files in files_by_directory.items()
        ]
        if missing and not images and self._is_in_scope(list_file := missing[0][0]):
            sets = [LabelSet(list_file, (), split)]
        if sets:
            sets[0] = replace(sets[0], backgrounds=tuple(backgrounds), missing_paths=tuple(missing))
        return sets

    def _scan_image_directory(self, directory: Path) -> tuple[list[Path], list[Path]]:
        """Return the images at any depth of `directory`, and the label files in or mirroring it."""
        files = list_files(directory)
        images = list(filter(is_image, files))
        for label_directory in self._resolver.find_label_directories(directory):
            files += list_files(label_directory)
        texts = (file for file in files if file.suffix.lower() == ".txt")
        return images, [
            file for file in texts if self._resolver.has_image(file) or yolo.matches_format(file)
        ]

    def _read_image_list(
        self, list_file: Path, missing: list[tuple[Path, str]]
    ) -> tuple[list[Path], list[Path]]:
        """Return the images in `list_file` and their label files; add other lines to `missing`."""
        images, label_files = [], []
        for line in dict.fromkeys(line.strip('"') for _, line in read_list_lines(list_file)):
            if image := self._resolver.find_listed_image(list_file, line):
                images.append(image)
                label_files += self._find_label_files(image.parent).get(image, [])
            else:
                missing.append((list_file, f"cannot find {line!r}"))
        return images, label_files

    def _build_remaining_sets(
        self, directory_sets: list[LabelSet], declared: list[LabelSet]
    ) -> list[LabelSet]:
        """Return the label files of `directory_sets` that no set of `declared` includes."""
        declared_files = {file for label_set in declared for file in label_set.files}
        declared_directories = {label_set.location for label_set in declared}
        image_directories = [
            sorted({image.parent for image in self._find_paired_images(label_set.files)})
            for label_set in directory_sets
        ]
        use_counts = Counter(path for paths in image_directories for path in paths)
        sets = []
        for label_set, directories in zip(directory_sets, image_directories, strict=True):
            location = make_absolute(label_set.location)
            files = tuple(
                file for file in label_set.files if make_absolute(file) not in declared_files
            )
            if is_declared := location in declared_directories:
                # A listed image that is missing has been reported with its split.
                files = tuple(filter(self._resolver.has_image, files))
                remainder = replace(label_set, files=files, split="unlisted")
            else:
                # A directory that several splits share also holds the images of the others.
                images = [
                    image
                    for directory in directories
                    if use_counts[directory] == 1 and not _is_other_split(directory, location)
                    for image in self._resolver.list_images(directory)
                ]
                remainder = replace(label_set, backgrounds=self._find_unlabelled(images, files))
            if files:
                sets.append(self._metadata.add_class_names(remainder, None, is_declared))
        return sets

    def _is_in_scope(self, file: Path) -> bool:
        """Return whether `file` is in the directory that is read, which may be part of a split."""
        if self._metadata.explicit_config_file or file.is_relative_to(self._root):
            return True
        parts = ("labels" if casefold_name(part) == "images" else part for part in file.parts)
        return Path(*parts).is_relative_to(self._root)

    def _find_paired_images(self, label_files: Iterable[Path]) -> list[Path]:
        """Return the images whose names match any of `label_files`."""
        return [image for file in label_files for image in self._resolver.find_paired_images(file)]

    def _find_unlabelled(self, images: list[Path], label_files: Iterable[Path]) -> tuple[Path, ...]:
        """Return the unique `images` that pair with none of `label_files`."""
        # Compared without suffixes, because a camera stores a raw file beside each JPEG.
        stems = {image.with_suffix("") for image in self._find_paired_images(label_files)}
        return tuple(image for image in dict.fromkeys(images) if image.with_suffix("") not in stems)

    def _map_images_to_label_files(self, directory: Path) -> dict[Path, list[Path]]:
        """Return the text files in the image `directory` or its mirror, keyed by paired image."""
        label_files = defaultdict(list)
        for label_directory in (directory, *self._resolver.find_label_directories(directory)):
            for file in self._resolver.find_entries(label_directory, r".*\.txt"):
                for image in self._resolver.find_paired_images(file):
                    label_files[image].append(file)
        return label_files

    def _find_list_directory(self, directory: Path) -> Path | None:
        """Return the label `directory` or its parent, whichever first has image lists, or None."""
        # A directory that is named as a split is not divided by the lists in its parent.
        candidates = (
            [directory] if find_split_word(directory.name) else [directory, directory.parent]
        )
        return next(filter(self._find_lists_in, candidates), None)

    def _scan_for_lists(self, directory: Path) -> list[tuple[str, Path]]:
        """Return (split name, file) for each image list in `directory`, such as `train.txt`."""
        lists = [
            (word, file)
            for file in self._resolver.find_entries(directory, r".*\.txt")
            if (word := find_split_word(file.stem)) and file.is_file() and _is_image_list(file)
        ]
        # Beside train.txt, train_old.txt is a split of its own.
        stems = {casefold_name(file.stem) for _, file in lists}
        return [(file.stem if casefold_name(word) in stems else word, file) for word, file in lists]


def _is_image_list(file: Path) -> bool:
    """Return whether the first line of `file` is an image path."""
    return is_image(Path(read_prefix(file).strip().partition("\n")[0].strip().strip('"')))


def _is_other_split(image_directory: Path, label_directory: Path) -> bool:
    """Return whether `label_directory` names a split that is not in the `image_directory` path."""
    name, parts = label_directory.name, map(casefold_name, image_directory.parts)
    return find_split_word(name) is not None and casefold_name(name) not in parts
