"""Reads and writes `.vec` files: a header, then each sample as a zero byte and 16-bit pixels."""

import struct
from pathlib import Path

import numpy as np

from cascado._types import Pixels
from cascado.datasets.limits import read_file_bytes
from cascado.outputs import OutputType, read_header

_HEADER = struct.Struct("<iihh")
# Another valid width wins only if its row difference is below this fraction of the given width's.
_MAX_DIFFERENCE_RATIO = 0.8


def serialize_vec(samples: Pixels) -> bytes:
    """Return the `.vec` file of `samples`, which are (n, height, width)."""
    records = np.zeros(len(samples), _make_record_dtype(samples[0].size))
    records["pixels"] = samples.reshape(len(samples), -1)
    return _HEADER.pack(len(samples), samples[0].size, 0, 0) + records.tobytes()


def _is_vec_file(path: Path) -> bool:
    """Test the header and the start of the first sample, which a truncated file also has."""
    header = read_header(path)
    count, area, *_ = _HEADER.unpack_from(header.ljust(_HEADER.size, b"\0"))
    # The leading byte of a sample and the high bytes of its pixels are zero.
    zero_bytes = header[_HEADER.size :: 2][: area + 1]
    return len(header) >= _HEADER.size and count >= 0 and 0 < area < 1 << 24 and not any(zero_bytes)


VEC_OUTPUT = OutputType("a .vec file", _is_vec_file)


def read_vec(path: Path, width: int, height: int) -> Pixels:
    """Return the samples at `path` as (n, `height`, `width`). The file stores only their area."""
    contents = read_file_bytes(path)
    # The header's count is the number that createsamples was asked for, which it may not reach.
    count, area, _, _ = _HEADER.unpack(contents[: _HEADER.size].ljust(_HEADER.size, b"\0"))
    body = memoryview(contents)[_HEADER.size :]
    if count < 0 or not 0 < area <= 255**2:
        raise ValueError(f"{path}: not a .vec file; make one with cascado createsamples")
    if area != width * height:
        side = round(area**0.5)
        hint = f", such as -w {side} -h {side}" if side**2 == area else ""
        raise ValueError(
            f"{path}: its samples have {area} pixels{hint}, but -w {width} -h {height} is "
            f"{width * height}; pass the size that createsamples was given"
        )
    sample_count, remainder = divmod(len(body), _make_record_dtype(area).itemsize)
    if remainder or not sample_count:
        cause = f"is truncated in sample {sample_count + 1}" if remainder else "holds no samples"
        raise ValueError(f"{path}: {cause}")
    pixels = np.frombuffer(body, _make_record_dtype(area))["pixels"]
    if pixels.max() > 255:
        raise ValueError(f"{path}: is damaged: it has pixels outside 0 to 255")
    samples: Pixels = pixels.astype(np.uint8)
    if height > 1 and (estimated_width := _estimate_width(samples, width)) != width:
        raise ValueError(
            f"{path}: its samples are {estimated_width} wide and {area // estimated_width} tall, "
            f"not -w {width} -h {height}"
        )
    return samples.reshape(-1, height, width)


def _make_record_dtype(area: int) -> np.dtype[np.void]:
    """Return the layout of one sample of `area` pixels."""
    return np.dtype([("zero", "u1"), ("pixels", "<u2", (area,))])


def _estimate_width(samples: Pixels, given_width: int) -> int:
    """Return the row length of the (n, area) `samples`, or `given_width` if it is plausible.

    Vertical neighbors are similar, so the mean difference between pixels has a local minimum where
    their offset is the row length.
    """
    subsample, area = samples[:: -(-len(samples) // 100)].astype(np.float32), samples.shape[1]

    def compute_difference(offset: int) -> float:
        differences = subsample[:, offset:] - subsample[:, :-offset]
        return float(np.abs(differences).mean())

    def is_local_minimum(width: int) -> bool:
        return compute_difference(width) < 0.95 * min(
            map(compute_difference, [width - 2, width + 2])
        )

    widths = [it for it in range(4, area // 4 + 1) if area % it == 0 and is_local_minimum(it)]
    best_width = min(widths, key=compute_difference, default=given_width)
    ratio = _MAX_DIFFERENCE_RATIO if given_width in widths else 1
    is_better = compute_difference(best_width) < ratio * compute_difference(given_width)
    return best_width if is_better else given_width
