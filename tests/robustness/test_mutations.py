"""Seeded mutations of each file type. `fuzz/` runs the same checks for longer."""

import pytest

import cascado
from seed_files import SEEDS, mutate_tokens


@pytest.mark.parametrize("name", SEEDS)
def test_reader_accepts_or_cleanly_rejects_mutated_file(name, tmp_path):
    seed = SEEDS[name]
    file = seed.prepare_directory(tmp_path)
    assert seed.is_accepted(file, seed.contents)
    outcomes = {seed.is_accepted(file, mutate_tokens(seed.contents, index)) for index in range(200)}
    assert outcomes == {True, False}


LONG_NAME = b"a" * 300
# Each case is (seed name, bytes to replace, replacement).
PATHOLOGICAL_INPUTS = {
    "name too long to look up": ("coco", b"a.png", LONG_NAME),
    "listed name too long": ("bg.txt", b"a.png", LONG_NAME),
    "list's name too long": ("yolo-yaml", b"train.txt", LONG_NAME + b".txt"),
    "area overflows": ("coco", b"20, 15", b"1e308, 1e308"),
    "area underflows": ("coco", b"2, 3.5, 20, 15", b"0, 0, 1e-300, 1e-300"),
    "corner overflows": ("csv", b"20,25", b"1e308,1e308"),
    "percent overflows": ("label-studio", b"50", b"1e308"),
    "size overflows": ("pascal", b"40 x 30", b"4" + b"0" * 400 + b" x 3" + b"0" * 400),
    "samples of one row": ("vec", b"\6\0\10\0", b"\60\0\1\0"),
    "blank lines around a count": ("fddb", b"\n2\n9", b"\n" * 5000 + b"2" + b"\n" * 5000 + b"x"),
    "brackets never closed": ("csv", b"split", b"(" * 130_000),
    "quotation marks never closed": ("yolo-yaml", b"cat", b'\\"' * 30_000),
    "entries on one line": ("info.dat", b"images/", b"images/a.png 0 " * 3000 + b" " * 100_000),
    "path of many parts": ("coco", b"a.png", b"a/" * 20_000),
    "listed path of many parts": ("yolo-list", b"images/", b"a/" * 20_000),
    "many classes": ("yolo-names", b"dog\n", b"".join(b"c%d\n" % n for n in range(30_000))),
}


@pytest.mark.parametrize("case", PATHOLOGICAL_INPUTS)
def test_reader_accepts_or_cleanly_rejects_pathological_input(case, tmp_path):
    name, old, new = PATHOLOGICAL_INPUTS[case]
    seed = SEEDS[name]
    assert old in seed.contents
    seed.is_accepted(seed.prepare_directory(tmp_path), seed.contents.replace(old, new))


def test_yolo_config_ignores_root_path_when_name_is_too_long(tmp_path):
    seed = SEEDS["yolo-yaml"]
    file = seed.prepare_directory(tmp_path)
    file.write_bytes(seed.contents.replace(b"path: .", b"path: " + LONG_NAME))
    assert cascado.read_dataset(file, "cat", split="train").object_count == 1
