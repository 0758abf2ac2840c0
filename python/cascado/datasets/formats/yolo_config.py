"""Reads and writes Ultralytics' `data.yaml`: the class names, and the image paths of each split."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from cascado.datasets import limits
from cascado.datasets.formats.base import get_image_directory
from cascado.datasets.text import add_record_context, read_text

_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_NULL_VALUES = ("", "~", "null", "none")


@dataclass(frozen=True)
class YoloConfig:
    """The content of a `data.yaml`."""

    root_path: str
    """The value of `path`, or an empty string."""
    split_paths: dict[str, list[str]]
    class_names: dict[str, str]
    """Keyed by class index."""
    has_keypoints: bool


def read_data_yaml(file: Path) -> YoloConfig:
    """Return the parsed YAML `file`; raise `ValueError` if it is invalid or exceeds a limit."""
    limits.check_file_size(file)
    if file.stat().st_size > limits.MAX_YAML_BYTES:
        raise ValueError(f"{file}: is over the limit of {limits.MAX_YAML_BYTES >> 20} MB for YAML")
    text = read_text(file)
    with add_record_context(file, "invalid YAML"):
        document = _load_mapping(text)
        split_paths = {key: _get_paths(document, key) for key in _SPLIT_KEYS}
        return YoloConfig(
            next(iter(_get_paths(document, "path")), ""),
            {key: paths for key, paths in split_paths.items() if paths},
            _get_strings(document, "names"),
            "kpt_shape" in document,
        )


def format_data_yaml(splits: Collection[str], class_names: Sequence[str]) -> str:
    """Return the `data.yaml` of a written data set with `splits`."""
    import yaml

    # Ultralytics requires `val`, so a data set without splits gives its images twice.
    keys = {"train": "", "val": ""} if "" in splits else {split: split for split in splits}
    paths = {key: get_image_directory(keys[key]).as_posix() for key in _SPLIT_KEYS if key in keys}
    document = {**paths, "nc": len(class_names), "names": dict(enumerate(class_names))}
    return yaml.safe_dump(document, allow_unicode=True, sort_keys=False)


def _load_mapping(text: str) -> dict[str, object]:
    """Return the top-level mapping of the YAML `text`, with lowercase keys and string scalars."""
    import yaml

    depth = alias_count = 0
    try:
        # The event parser does not recurse, so it checks the limits before the loader runs.
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            alias_count += isinstance(event, yaml.AliasEvent)
            limits.check_nesting_depth(depth)
            if alias_count > limits.MAX_YAML_ALIASES:
                raise ValueError(f"it is over the limit of {limits.MAX_YAML_ALIASES} aliases")
        # BaseLoader constructs only strings, so a class named `no` or `007` keeps its name.
        document = yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        location = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{location}{error.problem}") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    if not isinstance(document, dict | None):
        raise ValueError("expected a mapping with keys such as `train` and `names`")
    return {key.lower(): value for key, value in (document or {}).items()}


def _get_strings(document: dict[str, object], key: str) -> dict[str, str]:
    """Return the string, list or mapping at `key` as a mapping; list indices become keys."""
    value = document.get(key, "")
    if isinstance(value, str):
        value = [] if value.lower() in _NULL_VALUES else [value]
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict) or not all(isinstance(item, str) for item in value.values()):
        raise ValueError(f"`{key}` is nested; expected a string, or a list or mapping of strings")
    return value


def _get_paths(document: dict[str, object], key: str) -> list[str]:
    """Return the non-empty paths at `key` of `document`, with forward slashes."""
    return [path.replace("\\", "/") for path in _get_strings(document, key).values() if path]
