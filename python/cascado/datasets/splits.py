"""Names the splits of the discovered label sets, and selects the requested one."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from cascado.datasets.discovery import SetsByFormat
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.image_resolver import ImageResolver
from cascado.datasets.label_set import LabelSet, find_split_word, normalize_split_name
from cascado.paths import make_absolute

type Selection = list[tuple[AnnotationFormat, LabelSet]]


class _Split(NamedTuple):
    name: str
    label_format: AnnotationFormat
    sets: list[LabelSet]


type Splits = dict[str, _Split]
"""The splits of a data set, keyed by normalized name."""


def select_split(
    root: Path, sets_by_format: SetsByFormat, splits: Splits, split: str | None
) -> Selection:
    """Return the label sets below `root` that form `split`: a name, `a+b`, `all` or None.

    None is an error if there are several `splits`, since they usually include the test set.
    """
    if split is None and len(list_distinct_splits(splits)) > 1:
        raise ValueError(_format_split_required_error(root, list(splits.values())))
    if split is None or (normalize_split_name(split) == "all" and "all" not in splits):
        preferred_format, sets = next(iter(sets_by_format.items()))
        return [(preferred_format, label_set) for label_set in sets]
    names = [split] if normalize_split_name(split) in splits else map(str.strip, split.split("+"))
    selected: dict[object, tuple[AnnotationFormat, LabelSet]] = {}
    for name in names:
        if normalize_split_name(name) not in splits:
            known_names = ", ".join(each.name for each in splits.values())
            hint = f"its splits are {known_names}" if known_names else "it has no splits"
            raise ValueError(f"{root}: has no split {name!r}; {hint}")
        _, label_format, sets = splits[normalize_split_name(name)]
        selected |= {_make_content_key(label_set): (label_format, label_set) for label_set in sets}
    return list(selected.values())


def list_distinct_splits(splits: Splits) -> list[str]:
    """Return the keys of `splits` without repeated content; train, val and test come first."""
    # `data.yaml` may give one directory as both train and val.
    keys: dict[object, str] = {}
    for key in (*filter(splits.__contains__, ("train", "val", "test")), *splits):
        keys.setdefault(tuple(map(_make_content_key, splits[key].sets)), key)
    return list(keys.values())


def _make_content_key(label_set: LabelSet) -> tuple[object, ...]:
    """Return a key that is equal for label sets with the same images, whatever their names."""
    # Within a single file, the split's name selects the rows.
    split = label_set.split if label_set.is_single_file else None
    return label_set.location, label_set.files, label_set.backgrounds, label_set.list_file, split


def find_splits(root: Path, sets_by_format: SetsByFormat, resolver: ImageResolver) -> Splits:
    """Return the splits that the labels declare or their paths imply, keyed by normalized name."""
    splits: Splits = {}
    for rank, (label_format, sets) in enumerate(sets_by_format.items()):
        declared_keys = {normalize_split_name(each.split) for each in sets if each.split}
        for label_set, path_name in zip(sets, _infer_split_names(root, sets), strict=True):
            # A directory that data.yaml omits does not join the declared split of its name.
            if path_name and normalize_split_name(path_name) in declared_keys:
                path_name = f"./{_get_relative_location(root, label_set).as_posix()}"
            is_indivisible = label_set.is_single_image or label_set.list_file
            parts = [] if is_indivisible else label_format.find_splits(label_set, resolver)
            for part in parts or [label_set]:
                # Sibling exports each list their images under one name, such as `default`.
                is_export = part.list_file and len(parts) == 1 < len(sets)
                name = path_name if is_export else part.split or path_name
                # Other formats are usually copies, but may be the only ones that declare splits.
                if name and (rank == 0 or find_split_word(name)):
                    key = normalize_split_name(name)
                    split = splits.setdefault(key, _Split(name, label_format, []))
                    if split.label_format is label_format:
                        split.sets.append(part)
    if not splits and (name := find_split_word(make_absolute(root).name)):
        splits[normalize_split_name(name)] = _Split(name, *next(iter(sets_by_format.items())))
    return splits


def _infer_split_names(root: Path, sets: list[LabelSet]) -> list[str | None]:
    """Return a split name for each of `sets`, from its path below `root`.

    The name is the path's split word if that is unambiguous, or else the components that differ.
    """
    paths = [_get_relative_location(root, label_set) for label_set in sets]
    prefixes = [_find_split_prefix(path) for path in paths]
    words = [find_split_word(prefix.name) for prefix in prefixes]
    if len(sets) == 1:
        return words
    # train/day/ and train/night/ are one split. a/train/ and b/train/ are not, nor are two label
    # files in one directory, which may be versions of each other.
    keys = [normalize_split_name(word or "") for word in words]
    prefixes_by_key = defaultdict(set)
    file_counts: Counter[tuple[str, Path]] = Counter()
    for label_set, path, prefix, key in zip(sets, paths, prefixes, keys, strict=True):
        prefixes_by_key[key].add(prefix)
        file_counts[key, path.parent] += label_set.is_single_file
    ambiguous_keys = {key for key, values in prefixes_by_key.items() if len(values) > 1}
    ambiguous_keys |= {key for (key, _), count in file_counts.items() if count > 1}
    # Remove the leading and trailing components that all paths share.
    components = [list(path.parts) for path in paths]
    for end in (0, -1):
        while min(map(len, components)) > 1 and len({parts[end] for parts in components}) == 1:
            for parts in components:
                del parts[end]
    return [
        word if word and key not in ambiguous_keys else "/".join(parts) or "."
        for word, key, parts in zip(words, keys, components, strict=True)
    ]


def _find_split_prefix(path: Path) -> Path:
    """Return `path` up to the component that names its split, or an empty path."""
    prefixes = [prefix for prefix in (path, *path.parents) if find_split_word(prefix.name)]
    # In train/test_tubes/, the component that is only a split word takes precedence.
    exact = (prefix for prefix in prefixes if find_split_word(prefix.stem) == prefix.stem)
    return next(exact, prefixes[0] if prefixes else Path())


def _get_relative_location(root: Path, label_set: LabelSet) -> Path:
    """Return `label_set.location` relative to `root`, or an empty path if it is outside."""
    root, path = make_absolute(root), make_absolute(label_set.location)
    return path.relative_to(root) if path.is_relative_to(root) else Path()


def _format_split_required_error(root: Path, splits: list[_Split]) -> str:
    """Return the error message that lists `splits` and their locations, and asks for one."""
    sets = [label_set for split in splits for label_set in split.sets]
    paths = list(dict.fromkeys(str(_get_relative_location(root, each)) for each in sets))
    noun = "label directories" if sets[0].location.is_dir() else "label files"
    locations = f" in several {noun} ({_join_names(paths)})" if len(paths) > 1 else ""
    return (
        f"{root}: has the splits {_join_names([split.name for split in splits])}{locations}; "
        "choose one with `split=` or `--split`, or join them with 'all'"
    )


def _join_names(names: list[str], max_count: int = 20) -> str:
    """Return the first `max_count` of `names`, comma-separated, and the number of the others."""
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder
