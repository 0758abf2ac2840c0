"""Writes a new data set: its images one at a time, and then its label files."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from cascado._types import Pixels
from cascado.datasets.formats.base import AnnotationFormat, ImagesBySplit, get_image_directory
from cascado.images import to_pil_image
from cascado.outputs import IMAGE_FORMATS, OutputFile, OutputManager, OutputType
from cascado.paths import casefold_name, remove_image_suffix

# People correct these files in a labelling tool, so not even an earlier output is replaced.
_NEW_FILE = OutputType("empty", lambda _: False)
_JPEG_QUALITY = 95
# Characters that XML, UTF-8 or Windows does not allow, and a dot that would hide the file.
_UNSAFE_CHARACTERS = re.compile(r'^[. ]|[\x00-\x1f\ud800-\udfff\ufffe\uffff<>:"/\\|?*]')
_MAX_STEM_BYTES = 220
# The label file of such an image would be read as YOLO's class names.
_RESERVED_STEMS = ("classes", "_classes")


def check_writable(directory: Path) -> None:
    """Raise `OSError` if files cannot be created in `directory`, which need not exist yet."""
    try:
        OutputManager().reserve_output(directory / ".unused", _NEW_FILE)
    except OSError as error:
        error.filename = str(directory)
        raise


class UniqueStems:
    """Creates the stems of the files in one directory. They differ in more than letter case."""

    def __init__(self) -> None:
        self._keys = set(_RESERVED_STEMS)
        self._counts = Counter[str]()

    def create_stem(self, name: str) -> str:
        """Return `name` without unsafe characters, and with a number if it is taken."""
        encoded = _UNSAFE_CHARACTERS.sub("_", name).encode()
        stem = base = encoded[:_MAX_STEM_BYTES].decode(errors="ignore")
        while (key := casefold_name(remove_image_suffix(stem))) in self._keys:
            self._counts[base] += 1
            stem = f"{base}-{self._counts[base] + 1}"
        self._keys.add(key)
        return stem


class DatasetWriter:
    """Fills `directory`, which must be new or empty, with a data set."""

    def __init__(self, directory: Path) -> None:
        if directory.exists() and not (directory.is_dir() and not any(directory.iterdir())):
            raise ValueError(
                f"{directory}: exists and is not an empty directory; choose another name or "
                "remove it"
            )
        check_writable(directory)
        self.directory = directory
        self._outputs = OutputManager()
        self._stems = defaultdict[str, UniqueStems](UniqueStems)

    def copy_image(self, split: str, source: Path) -> str:
        """Copy the file `source` into `split`, and return its name there."""
        name = self._stems[split].create_stem(source.stem) + source.suffix
        output_file = self._reserve_file(get_image_directory(split) / name)
        output_file.write_bytes(source.read_bytes())
        return name

    def encode_image(self, split: str, stem: str, suffix: str, pixels: Pixels) -> str:
        """Write `pixels` into `split`, in the format that `suffix` names, and return the name."""
        name = self._stems[split].create_stem(stem) + suffix
        with self._reserve_file(get_image_directory(split) / name).open_atomic() as file:
            to_pil_image(pixels).save(file, IMAGE_FORMATS[suffix], quality=_JPEG_QUALITY)
        return name

    def write_labels(
        self, label_format: AnnotationFormat, splits: ImagesBySplit, class_names: Sequence[str]
    ) -> None:
        """Write the label files for the images of `splits`, in the writable `label_format`."""
        assert label_format.format_files is not None
        for path, text in label_format.format_files(splits, class_names):
            self.add_text_file(path, text)

    def add_text_file(self, path: Path, text: str) -> None:
        """Write `text` to `path`, which is relative to `directory`."""
        output_file = self._reserve_file(path)
        output_file.write_bytes(text.encode(errors="backslashreplace"))

    def _reserve_file(self, path: Path) -> OutputFile:
        return self._outputs.reserve_output(self.directory / path, _NEW_FILE)
