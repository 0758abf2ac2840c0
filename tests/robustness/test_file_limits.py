"""Files beyond the documented limits are rejected within a small memory and CPU budget."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import seed_files
from seed_files import MODEL_SEEDS, SEEDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")

# Reads each file with its seed's reader, within 500 MB and 20 seconds of CPU time in total.
CHILD_SCRIPT = """
import os, resource, sys
from pathlib import Path
# Each thread has a stack and tables, so their number must not depend on the machine.
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import seed_files
resource.setrlimit(resource.RLIMIT_DATA, (500 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for name, file in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        seed_files.SEEDS[name].read(Path(file))
        print("read")
    except ValueError as error:
        print(error)
"""


def read_in_subprocess(files):
    """Return the error message, or `read`, for each (seed name, path) of `files`."""
    search_path = os.pathsep.join([str(Path(seed_files.__file__).parent), *sys.path])
    child = subprocess.run(
        [sys.executable, "-c", CHILD_SCRIPT, *(str(part) for pair in files for part in pair)],
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert child.returncode == 0, child.stderr
    return child.stdout.splitlines()


def write_seed_file(name, contents, directory):
    """Write `contents` as the file of the seed `name`, and return (`name`, path)."""
    file = SEEDS[name].prepare_directory(directory)
    file.write_bytes(contents)
    return name, file


def test_reader_rejects_file_over_size_limit(tmp_path):
    # The zeros of a sparse file start after the prefix that identifies its format.
    files = [
        write_seed_file(name, seed.contents + b"\n" * 20_000, tmp_path / name)
        for name, seed in SEEDS.items()
    ]
    for name, file in files:
        os.truncate(file, 1 + (64 << 20 if name in MODEL_SEEDS else 2 << 30))
    for (name, file), outcome in zip(files, read_in_subprocess(files), strict=True):
        assert outcome.startswith(f"{file}: ")
        assert ("at most 64 MB" if name in MODEL_SEEDS else "limit of 2 GB") in outcome


def test_reader_rejects_character_device():
    files = [(name, "/dev/zero") for name in ("coco", "vec", "bg.txt", "info.dat", "stumps")]
    assert [outcome[:11] for outcome in read_in_subprocess(files)] == ["/dev/zero: "] * len(files)


@pytest.mark.parametrize(
    ("name", "anchor", "template", "delimiters", "max_depth", "message"),
    [
        ("yolo-yaml", b"names:", b"a: %b\nnames:", (b"[", b"]"), 63, "limit of 64 levels"),
        ("voc", b"<size>", b"%b<size>", (b"<a>", b"</a>"), 63, "limit of 64 levels"),
        ("dlib", b"<images>", b"%b<images>", (b"<a>", b"</a>"), 63, "limit of 64 levels"),
        ("stumps", b"<stages>", b"%b<stages>", (b"<a>", b"</a>"), 30, "over 32 deep"),
        ("format-1-haar", b'"training":{', b'"training":{"a":%b,', (b"[", b"]"), 124, "recursion"),
    ],
    ids=lambda value: value if value in SEEDS else "",
)
def test_reader_enforces_nesting_limit(
    name, anchor, template, delimiters, max_depth, message, tmp_path
):
    def write_nested(depth):
        nested_value = template % (delimiters[0] * depth + delimiters[1] * depth)
        return write_seed_file(
            name, SEEDS[name].contents.replace(anchor, nested_value), tmp_path / str(depth)
        )

    files = [write_nested(depth) for depth in (max_depth, max_depth + 1, 50_000)]
    at_limit, *over_limit = read_in_subprocess(files)
    assert at_limit == "read"
    for (_, file), outcome in zip(files[1:], over_limit, strict=True):
        assert outcome.startswith(f"{file}: ")
        assert message in outcome


@pytest.mark.parametrize(
    ("name", "anchor", "template"),
    [("coco", b'"images"', b'"info": %b, "images"'), ("label-studio", b'""x""', b'""a"": %b')],
)
def test_parse_json_rejects_deep_nesting(name, anchor, template, tmp_path):
    # A CSV cell holds at most 131,072 characters.
    depth = 1_000_000 if name == "coco" else 130_000
    contents = SEEDS[name].contents.replace(anchor, template % (b"[" * depth))
    _, file = write_seed_file(name, contents, tmp_path)
    (outcome,) = read_in_subprocess([(name, file)])
    assert outcome.startswith(f"{file}: ")
    assert "not valid JSON" in outcome


def test_read_data_yaml_enforces_size_and_alias_limits(tmp_path):
    aliases = b"".join(
        b"a%d: &a%d [%b]\n" % (level + 1, level + 1, b"*a%d, " % level * 9) for level in range(30)
    )
    documents = {"aliases": b"a0: &a0 x\n" + aliases + b"names: *a30", "size": b"a: b\n" * 300_000}
    files = [
        write_seed_file("yolo-yaml", text, tmp_path / name) for name, text in documents.items()
    ]
    alias_error, size_error = read_in_subprocess(files)
    assert "data.yaml: invalid YAML: it is over the limit of 100 aliases" in alias_error
    assert "data.yaml: is over the limit of 1 MB" in size_error


def test_parse_xml_rejects_attribute_declarations(tmp_path):
    declared = b'<!DOCTYPE a [<!ATTLIST b c CDATA "%b">]><annotation>' % (b"x" * 10_000)
    contents = SEEDS["voc"].contents.replace(b"<annotation>", declared + b"<b/>" * 100_000)
    (outcome,) = read_in_subprocess([write_seed_file("voc", contents, tmp_path)])
    assert "a.xml: cannot read the XML: it declares attributes" in outcome


def write_model(directory, **fields):
    """Write a channel model with `fields` replaced, and return (seed name, path)."""
    document = json.loads(SEEDS["format-1-channels"].contents)
    document["model"] |= fields
    return write_seed_file("format-1-channels", json.dumps(document).encode(), directory)


def test_load_rejects_model_when_views_need_too_many_tables(tmp_path):
    (view,) = json.loads(SEEDS["format-1-channels"].contents)["model"]["views"]

    def write_views(count, mirror):
        large = view | {"window": {"width": 256, "height": 256}, "color": True, "mirror": mirror}
        views = [large | {"object_xyxy": [left, 0, left + 24, 24]} for left in range(count)]
        return write_model(tmp_path / str(count), views=views)

    at_limit, mirrored, all_different = read_in_subprocess(
        [write_views(8, False), write_views(5, True), write_views(64, True)]
    )
    assert at_limit == "read"
    assert "model.json: its views have 10 combinations" in mirrored
    assert "model.json: its views have 128 combinations" in all_different


def test_load_rejects_model_when_splits_sum_too_many_pixels(tmp_path):
    def make_trees(count):
        return [{"splits": [[0, 0]] * 31, "leaves": [0] * 32}] * count

    large = {
        "window": {"width": 255, "height": 255},
        "color": False,
        "mirror": False,
        "features": [{"rects": {"parts": [[[0, 0, 255, 255], 1]] * 3, "tilted": False}}],
    }
    view = large | {
        "object_xyxy": [0, 0, 24, 24],
        "refinement_xyxy": [0] * 4,
        "margin_unit": 1,
        "stages": [{"trees": make_trees(33), "exits": [{"after": 33, "min_sum": 1}]}],
    }
    refiner = large | {
        "object": {"width": 24, "height": 24},
        "moves": [],
        "verdict": {"unit": 1, "trees": make_trees(10_000)},
        "earlier_power": 1,
    }
    at_limit, *over_limit = read_in_subprocess(
        [
            write_model(tmp_path / "most", views=[view] * 5),
            write_model(tmp_path / "views", views=[view] * 64),
            write_model(tmp_path / "review", reviews=[refiner]),
        ]
    )
    assert at_limit == "read"
    assert ["model.json: the rectangles of its splits" in outcome for outcome in over_limit] == [
        True,
        True,
    ]
