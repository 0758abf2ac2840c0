"""Finds the `data.yaml` and the class names that apply to a directory of YOLO label files."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from cascado.datasets.formats.yolo_config import read_data_yaml
from cascado.datasets.image_resolver import ImageResolver
from cascado.datasets.label_set import LabelSet, find_split_word
from cascado.datasets.limits import MAX_YAML_BYTES
from cascado.datasets.text import enumerate_lines, read_prefix, read_text
from cascado.paths import casefold_name, make_absolute

_NAMES_KEY = re.compile(r"""(^|[{,])[^\S\n]*["']?names["']?\s*:""", re.IGNORECASE | re.MULTILINE)
# In order of precedence. Darknet's own data/ holds coco.names and others beside obj.names.
_NAME_FILE_PATTERNS = (r"_?classes\.txt|obj\.names|_darknet\.labels", r".*\.names")


class YoloMetadata:
    """Looks up metadata files, with a cache because label directories share their ancestors."""

    def __init__(self, root: Path, resolver: ImageResolver, config_file: Path | None) -> None:
        """Search within the absolute `root`; `config_file` is a YAML file that the user passed."""
        self._root, self._resolver, self.explicit_config_file = root, resolver, config_file
        self.read_config = cache(read_data_yaml)
        self._find_config_in = cache(self._scan_for_config)
        self._find_names_in = cache(self._scan_for_names)

    def find_config(self, directory: Path) -> Path | None:
        """Return the YAML file that the user passed, or else the nearest above `directory`."""
        found = filter(None, map(self._find_config_in, self._list_ancestors(directory)))
        return self.explicit_config_file or next(found, None)

    def add_class_names(
        self, label_set: LabelSet, declaring_file: Path | None, is_declared: bool = False
    ) -> LabelSet:
        """Return `label_set` with `class_names` and `has_keypoints` from the nearest metadata.

        `declaring_file` is the `data.yaml` that includes `label_set` in a split, if any.
        `is_declared` says that a split includes other files of its directory.
        """
        directory = make_absolute(label_set.location)
        config_file = declaring_file or self.find_config(directory)
        config = self.read_config(config_file) if config_file else None
        found = filter(None, map(self._find_names_in, self._list_ancestors(directory)))
        names_file, names = next(found, (None, {}))
        is_declared |= bool(declaring_file or self.explicit_config_file)
        if config_file is None or config is None:
            return replace(label_set, class_names=names)
        if names_file and len(names_file.parts) > len(config_file.parts) and not is_declared:
            return replace(label_set, class_names=names)
        is_external = config.split_paths and not config_file.is_relative_to(self._root)
        if is_external and not (is_declared or _is_split_directory(directory, config_file.parent)):
            raise ValueError(
                f"{config_file}: its splits do not include {directory}, so its class names may be "
                "of another data set; add the directory to a split, or put a classes.txt in it"
            )
        if config_file != self.explicit_config_file and _has_conflict(config.class_names, names):
            raise ValueError(
                f"{config_file}: its class indices differ from those of {names_file}; "
                "correct one of them, or pass the YAML file as the path"
            )
        class_names = config.class_names or names
        return replace(label_set, class_names=class_names, has_keypoints=config.has_keypoints)

    def _list_ancestors(self, directory: Path) -> list[Path]:
        """Return `directory` and its ancestors that may hold its metadata, nearest first."""
        ancestors = [directory, *directory.parents]
        names = [casefold_name(ancestor.name) for ancestor in ancestors]
        labels_level = names.index("labels") if "labels" in names else 0
        root_level = ancestors.index(self._root) if self._root in ancestors else 0
        return ancestors[: max(labels_level + 2, root_level) + 1]

    def _scan_for_config(self, directory: Path) -> Path | None:
        """Return the `data.yaml` of `directory`, another YAML file with class names, or None."""
        files = self._resolver.find_entries(directory, r"data(set)?\.ya?ml") or [
            file
            for file in self._resolver.find_entries(directory, r".*\.ya?ml")
            if file.is_file() and _NAMES_KEY.search(read_prefix(file, MAX_YAML_BYTES))
            if self.read_config(file).class_names
        ]
        if any(self.read_config(file) != self.read_config(files[0]) for file in files):
            choices = ", ".join(file.name for file in files)
            raise ValueError(f"{directory}: holds several YAML files ({choices}); pass one of them")
        return next(iter(files), None)

    def _scan_for_names(self, directory: Path) -> tuple[Path, dict[str, str]] | None:
        """Return the class list file of `directory` and its names keyed by index, or None."""
        for pattern in _NAME_FILE_PATTERNS:
            if files := self._resolver.find_entries(directory, pattern):
                first, *others = map(_read_class_names, files)
                if any(names != first for names in others):
                    choices = ", ".join(file.name for file in files)
                    raise ValueError(f"{directory}: {choices} list different classes; keep one")
                return files[0], {str(index): name for index, name in enumerate(first)}
        return None


def _read_class_names(file: Path) -> list[str]:
    """Return the lines of `file`. Only `# text` is a comment, since `#` may be a class name."""
    return [line for _, line in enumerate_lines(read_text(file)) if not line.startswith("# ")]


def _is_split_directory(directory: Path, root: Path) -> bool:
    """Return whether `directory` is like `root`/test/labels or `root`/labels/test."""
    names = [name for name in directory.relative_to(root).parts if casefold_name(name) != "labels"]
    return not names or find_split_word(names[0]) is not None


def _has_conflict(first: dict[str, str], second: dict[str, str]) -> bool:
    """Return whether a class name has different indices in `first` and `second`."""
    first_names = set(first.values())
    return any(name in first_names and first.get(index) != name for index, name in second.items())
