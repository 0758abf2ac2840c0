"""Lists directories, recognizes image files by suffix, and normalizes names and paths."""

import os
import re
import unicodedata
from pathlib import Path

_DECODABLE_PATTERN = (
    r"\.(a?png|avifs?|bmp|dib|gif|j2[ck]|jf?if|jp[2fx]|jpe?g?|mpo|p[bfgnp]m|pcx|qoi|tga|tiff?"
    r"|webp)"
)
# Written by phones, cameras and editors. They count as images so that they are reported.
_UNSUPPORTED_SUFFIX = re.compile(
    r"\.(arw|cr[23w]|dcm|dng|exr|hei[cf]|hif|jxl|nef|nrw|orf|pam|pef|psd|raf|rw2|srw)",
    re.IGNORECASE,
)
_IMAGE_SUFFIX = re.compile(f"{_DECODABLE_PATTERN}|{_UNSUPPORTED_SUFFIX.pattern}", re.IGNORECASE)


def is_image(file: Path) -> bool:
    """Return whether `file` has the suffix of an image format, decodable or not."""
    return _IMAGE_SUFFIX.fullmatch(file.suffix) is not None


def is_unsupported_image(file: Path) -> bool:
    """Return whether `file` has the suffix of an image format without a decoder, such as HEIC."""
    return _UNSUPPORTED_SUFFIX.fullmatch(file.suffix) is not None


def list_files(directory: Path, include_unreadable: bool = False) -> list[Path]:
    """Return the sorted files at any depth of `directory`, following symbolic links.

    Hidden entries, such as the `._a.jpg` that macOS adds to archives, are omitted.
    `include_unreadable` adds dangling links, inaccessible files and unlistable directories.
    """
    files: list[Path] = []
    errors: list[OSError] = []
    visited = set()
    for parent, subdirectories, names in directory.walk(True, errors.append, follow_symlinks=True):
        # Symbolic links may form a cycle.
        if (real_path := parent.resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if name[0] != ".")
        for file in (parent / name for name in names if name[0] != "."):
            if file.is_file() or (include_unreadable and not os.access(file, os.F_OK)):
                files.append(file)
    files += [Path(error.filename) for error in errors if include_unreadable]
    return sorted(files, key=lambda file: file.parts)


def list_directory(directory: Path) -> list[Path]:
    """Return the sorted, non-hidden entries of `directory`, or [] if it cannot be listed."""
    return [directory / name for name in list_names(directory)]


def list_names(directory: Path) -> list[str]:
    """Return the names of the entries of `list_directory`, without the cost of creating paths."""
    if not (directory.is_dir() and os.access(directory, os.R_OK)):
        return []
    names = (entry.name for entry in os.scandir(directory))
    return sorted((name for name in names if name[0] != "."), key=os.path.normcase)


def remove_image_suffix(name: str) -> str:
    """Return `name` without its suffix if that is an image format's, or else unchanged."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122, since a `Path` takes far longer.
    return stem if _IMAGE_SUFFIX.fullmatch(suffix) else name


def normalize_nfc(name: str) -> str:
    """Return `name` in Unicode NFC; macOS stores file names decomposed."""
    return unicodedata.normalize("NFC", name)


def casefold_name(name: str) -> str:
    """Return a key that compares `name` regardless of letter case and Unicode normalization."""
    return normalize_nfc(name).casefold()


def make_absolute(path: Path) -> Path:
    """Return `path` absolute and normalized, without resolving symbolic links.

    If a label file is a link, its images are beside the link and not beside the target.
    """
    return Path(os.path.normpath(path.absolute()))
