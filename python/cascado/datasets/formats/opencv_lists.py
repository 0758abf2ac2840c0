"""The lists of OpenCV's trainer: `info.dat` has boxes in images, and `bg.txt` has backgrounds."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import batched, islice, takewhile
from pathlib import Path

from cascado.datasets.annotations import UNNAMED, Annotation, AnnotationCollector
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.geometry import from_xywh
from cascado.datasets.label_set import LabelSet
from cascado.datasets.text import add_line_context, read_list_lines, read_prefix
from cascado.paths import is_image

_INTEGER = re.compile(r"[-+]?[0-9]{1,9}")
_NUMERIC = re.compile(r"[-+\d.,;]+")
_ENTRY = re.compile(r'(\.\w+)"?\s+\d+(\s+[-+]?[\d.]+){4}')
# Bounds the search for an image suffix, which would be quadratic on a line with many entries.
_MAX_PATH_TOKENS = 64
_BACKGROUND_LIST = r"(bg|backgrounds?|neg|negatives?)\.(txt|dat|lst)"


def matches_format(file: Path) -> bool:
    """Return whether `file` has an image path that is followed by a count and a box."""
    return any(is_image(Path(f"a{match[1]}")) for match in _ENTRY.finditer(read_prefix(file)))


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add the entries of the file `label_set.location`, and the background lists beside it."""
    file, resolver = label_set.location, collector.resolver
    for path, boxes_xywh, _ in parse_info_file(file):
        if image := collector.resolve_listed_image(file, path):
            collector.add_image(image, (Annotation(UNNAMED, from_xywh(*box)) for box in boxes_xywh))
    for list_file in resolver.find_entries(file.parent, _BACKGROUND_LIST):
        if list_file not in resolver.visited_background_lists:
            resolver.visited_background_lists.add(list_file)
            for _, path in read_list_lines(list_file):
                if image := collector.resolve_listed_image(list_file, path.strip('"')):
                    collector.add_image(image, [])


def parse_info_file(file: Path) -> Iterator[tuple[str, list[list[int]], int]]:
    """Yield (image path, xywh boxes, line number) for each entry of the `info.dat` `file`.

    An entry is a path, a count, and four integers for each box. It may span several lines.
    """
    lines = read_list_lines(file)
    tokens = deque((number, token) for number, line in lines for token in line.split(" "))
    while tokens:
        first_line = last_line = tokens[0][0]
        path_tokens = [tokens.popleft()[1] for _ in range(_count_path_tokens(tokens))]
        numbers: list[int] = []
        while tokens and (_INTEGER.fullmatch(tokens[0][1]) or not tokens[0][1]):
            # The next path may start with a number, as `2024 trip/a.jpg` does.
            is_complete = bool(numbers) and len(numbers) > 4 * numbers[0]
            if is_complete and tokens[0][0] > last_line and _count_path_tokens(tokens):
                break
            last_line, token = tokens.popleft()
            numbers += map(int, token.split())
        with add_line_context(file, first_line):
            if tokens and tokens[0][0] == first_line and _NUMERIC.fullmatch(tokens[0][1]):
                raise ValueError(f"{tokens[0][1]!r} is not an integer")
            if not path_tokens or not numbers:
                raise ValueError("expected a path, a count, and x y width height for each box")
            count, *values = numbers
            if len(values) != 4 * count:
                raise ValueError(
                    f"the count is {count}, so {4 * count} numbers must follow, not {len(values)}"
                )
        boxes_xywh = [list(box) for box in batched(values, 4, strict=True)]
        yield " ".join(path_tokens).strip().strip('"'), boxes_xywh, first_line


def _count_path_tokens(tokens: deque[tuple[int, str]]) -> int:
    """Return how many of the leading (line number, token) pairs of `tokens` form a path.

    The path ends at the first image suffix on its line, or else before the first integer.
    """
    line = [token for number, token in islice(tokens, _MAX_PATH_TOKENS) if number == tokens[0][0]]
    counts = (count for count, token in enumerate(line, 1) if is_image(Path(token.strip('"'))))
    return next(counts, len(list(takewhile(lambda token: not _INTEGER.fullmatch(token), line))))


FORMAT = AnnotationFormat(
    "OpenCV list", (".dat", ".txt", ".lst", ".info"), matches_format, read_annotations
)
