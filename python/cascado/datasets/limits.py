"""Limits on label, list and `.vec` files. `docs/datasets.md` states them."""

from pathlib import Path

# COCO's training labels have 470 MB, and those of LVIS 1.1 GB.
MAX_FILE_BYTES = 2 << 30
# COCO and VOC nest 5 levels deep.
MAX_NESTING_DEPTH = 64
# PyYAML parses about 1 MB in a few seconds; the 1,000 classes of ImageNet take 40 kB.
MAX_YAML_BYTES = 1 << 20
MAX_YAML_ALIASES = 100
# Within these bounds, box areas neither overflow nor round to zero.
MAX_COORDINATE = 1e9
MIN_BOX_SIZE = 1e-6
# Every suffix of an image path is looked up, so the cost is quadratic in its component count.
MAX_PATH_PARTS = 32


def check_file_size(file: Path) -> None:
    """Raise `ValueError` if `file` is a character device or exceeds `MAX_FILE_BYTES`."""
    if file.is_char_device():
        raise ValueError(f"{file}: is a device; expected a file")
    if (size := file.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(
            f"{file}: has {size:,} bytes, over the limit of {MAX_FILE_BYTES >> 30} GB; split it"
        )


def check_nesting_depth(depth: int) -> None:
    """Raise `ValueError` if `depth` exceeds `MAX_NESTING_DEPTH`."""
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(f"its nesting exceeds the limit of {MAX_NESTING_DEPTH} levels")


def read_file_bytes(file: Path) -> bytes:
    """Return the content of `file`, after checking its size."""
    check_file_size(file)
    return file.read_bytes()
