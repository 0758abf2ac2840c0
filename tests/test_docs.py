"""Tests that the docs' examples run, their links resolve, and the generated pages are current.

Every `python` block runs, and every `cascado` command of an `sh` block, unless it opens a camera or
a URL. Other programs, such as pip and the benchmarks, do not. A page's examples run in order, in a
temporary directory with the files that they name. Scheduler addresses are replaced by that of a
test cluster on the loopback interface.
"""

import io
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sysconfig
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

import cascado
import dask_cluster
import synthetic
import tabular_data
import videos
from cli_runner import run_cli

ROOT = Path(__file__).parents[1]
README, DOC_PAGES = ROOT / "README.md", sorted((ROOT / "docs").rglob("*.md"))
# The site's first page includes the README.
DOC_PAGES.remove(ROOT / "docs" / "index.md")
PAGES = [README, *DOC_PAGES]

CODE_BLOCK = re.compile(
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$", re.MULTILINE | re.DOTALL
)
CASCADO_COMMAND = re.compile(r"^ *((?:\w+=\S+ )*cascado (?:.*\\\n)*.*)", re.MULTILINE)
SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?~]")
SCHEDULER_ADDRESS = re.compile(r"""(?<=--scheduler[ =])\S+|(?<=scheduler=")[^"]+|tcp://[^\s"']+""")


def find_code_blocks(page):
    return CODE_BLOCK.finditer(page.read_text(encoding="utf-8"))


def find_examples(page):
    """Yield the line number, language and code of each runnable example in `page`."""
    for block in find_code_blocks(page):
        language, code = block["language"], block["code"]
        line_number = block.string.count("\n", 0, block.start("code")) + 1
        if language == "python":
            yield line_number, language, re.sub(f"(?m)^{block['indent']}", "", code)
        elif language == "sh":
            for command in CASCADO_COMMAND.finditer(code):
                yield line_number + code.count("\n", 0, command.start()), language, command[1]


def read_prose(page):
    """Return the text of `page` without its code blocks."""
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def find_anchors(page):
    """Return the anchors that GitHub generates from the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def get_relative_path(page):
    return page.relative_to(ROOT).as_posix()


def write_opencv_lists(directory, data):
    """Write OpenCV's info.dat for the boxes of `data`, and a bg.txt for the images in rooms/."""
    lines = []
    for index, photo in enumerate(data.photos):
        xyxy = photo.objects_xyxy.astype(int)
        xywh_text = " ".join(map(str, np.c_[xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]].flat))
        lines.append(f"photos/train/images/{index:03}.png {len(xyxy)} {xywh_text}\n")
    (directory / "info.dat").write_text("".join(lines))
    (directory / "bg.txt").write_text("".join(f"{path}\n" for path in directory.glob("rooms/*")))


def make_conveyor_frames(rng):
    """Return gray 320x120 frames in which two plates move across the middle, from the left."""
    belt = Image.new("L", (520, 120), 128)
    for left in (210, 290):
        belt.paste(synthetic.draw_plate(40, rng), (left, 40))
    return [np.asarray(belt)[:, left : left + 320] for left in range(200, 0, -8)]


def assert_deployment_examples_work(variables):
    """Check the results of docs/deploying.md, whose examples have defined `variables`."""
    assert len(variables["detections"]) == 2
    assert sorted([variables["line"].in_count, variables["line"].out_count]) == [0, 2]

    def post_request(body):
        statuses, environ = [], {"CONTENT_LENGTH": str(len(body)), "wsgi.input": io.BytesIO(body)}
        (response,) = variables["application"](environ, lambda status, _: statuses.append(status))
        return statuses, json.loads(response)

    path = Path("test-photos/images/000.png")
    statuses, response = post_request(path.read_bytes())
    assert statuses == ["200 OK"]
    assert response["xyxy"] == variables["detector"].detect(path).xyxy.tolist() != []
    assert post_request(b"text")[0] == post_request(b"")[0] == ["400 Bad Request"]


def assert_command_succeeds(command, location):
    """Assert that the shell `command` exits with 0, and writes its `-o` and `--draw` paths.

    It runs in this process unless it needs a shell.
    """
    words = shlex.split(command.replace("\\\n", " "), comments=True)
    output_paths = [Path(value) for flag, value in pairwise(words) if flag in ("-o", "--draw")]
    if words[0] == "cascado" and not SHELL_SYNTAX.search(command):
        result = run_cli(*words[1:])
        exit_code, errors = result.exit_code, result.stderr
    else:
        search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        environment = os.environ | {"PATH": search_path}
        process = subprocess.run(
            ["sh", "-c", command], env=environment, capture_output=True, text=True
        )
        exit_code, errors = process.returncode, process.stderr
    assert exit_code == 0, f"{location}: {command}\n{errors}"
    assert all(path.exists() for path in output_paths), f"{location}: {command}"


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, model_file):
    """Return a directory with every input file that the examples name."""
    directory, rng = tmp_path_factory.mktemp("examples"), np.random.default_rng(0)
    plates = synthetic.make_dataset(seed=1, image_count=12)
    synthetic.write_coco(plates, directory / "photos" / "train")
    synthetic.write_coco(synthetic.make_dataset(seed=2, image_count=4), directory / "test-photos")
    # The Caltech protocol ignores short boxes.
    photo = cascado.Photo(plates.photos[0].image, [[20, 10, 70, 130]])
    for name in ("INRIAPerson/Test", "caltech-test", "eth", "tud-brussels"):
        synthetic.write_coco(cascado.Dataset([photo], "person"), directory / name)
    for name in ("rooms", "streets", "more-photos"):
        (directory / name).mkdir()
        for index in range(4):
            pixels, _ = synthetic.make_image(rng, object_count=0)
            Image.fromarray(pixels).save(directory / name / f"{index}.png")
    for name in ("photo.jpg", "street.jpg"):
        Image.fromarray(astronaut()).save(directory / name)
    videos.write_video(directory / "clip.mp4", videos.make_frames(5))
    videos.write_video(directory / "conveyor.mp4", make_conveyor_frames(rng))
    write_opencv_lists(directory, plates)
    shutil.copy(model_file, directory / "plate.json")
    shutil.copy(Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml"), directory)
    return directory


@pytest.fixture(scope="module")
def scheduler_address(tmp_path_factory):
    with dask_cluster.run_cluster(tmp_path_factory.mktemp("cluster"), workers=1) as cluster:
        yield cluster.address


@pytest.fixture
def example_globals():
    """Return the variables that the examples use without defining them."""
    rng = np.random.default_rng(0)
    (X, y), (X_test, y_test) = (tabular_data.make_gaussians(rng, 100, 3, 4) for _ in range(2))
    patches = [np.pad(synthetic.draw_plate(36, rng), 6, constant_values=128) for _ in range(20)]
    tables = {"X": X, "y": y, "X_test": X_test, "y_test": y_test}
    return {**tables, "patches": patches, "sources": np.arange(len(patches)) // 2}


@pytest.fixture(scope="module")
def generated_pages():
    return runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["build_pages"]()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(find_examples(page))], ids=get_relative_path
)
@pytest.mark.usefixtures("low_effort")
def test_page_examples_run(
    page, example_directory, example_globals, tmp_path, monkeypatch, request
):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "page"))
    # The 19 nodes of this schedule take a minute even on synthetic images.
    schedule = replace(
        cascado.training.PAPER_CASCADE, node_sizes=(2, 2), positives=200, negatives=200
    )
    monkeypatch.setattr(cascado.training, "PAPER_CASCADE", schedule)
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    for line_number, language, code in find_examples(page):
        if re.search("camera:|://", SCHEDULER_ADDRESS.sub("", code)):
            continue
        code = SCHEDULER_ADDRESS.sub(lambda _: request.getfixturevalue("scheduler_address"), code)
        if language == "python":
            exec(compile("\n" * (line_number - 1) + code, page, "exec"), example_globals)
        else:
            assert_command_succeeds(code, f"{page.name}:{line_number}")
    if page.name == "deploying.md":
        assert_deployment_examples_work(example_globals)


@pytest.mark.parametrize("page", PAGES, ids=get_relative_path)
def test_page_examples_have_runnable_language_tag(page):
    for block in find_code_blocks(page):
        if block["language"] != "python":
            assert not re.search(r"^ *(import|from) cascado", block["code"], re.MULTILINE)
        if block["language"] != "sh":
            assert not re.search(r"^ *(\$ )?cascado [a-z]", block["code"], re.MULTILINE)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=get_relative_path)
def test_page_links_resolve(page):
    broken_links = []
    for link in re.findall(r'(?:\]\(|src=")(?!\w+:)([^\s)"]+)', read_prose(page)):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_model_format_example_keeps_version_when_saved():
    blocks = find_code_blocks(ROOT / "docs" / "model-format.md")
    example = next(block["code"] for block in blocks if block["language"] == "json")
    actual = json.loads(cascado.Detector.from_json(example).to_json())
    assert actual["cascado_format"] == json.loads(example)["cascado_format"]


def test_readme_links_every_page():
    readme = read_prose(README)
    assert [page for page in DOC_PAGES if f"]({get_relative_path(page)})" not in readme] == []


@pytest.mark.parametrize("file_name", ["api.md", "commands.md"])
def test_reference_matches_generated_page(file_name, generated_pages):
    actual = (ROOT / "docs" / file_name).read_text(encoding="utf-8")
    assert actual == generated_pages[file_name], "run: python docs/make_reference.py"


def test_api_reference_lists_every_public_name(generated_pages):
    text = generated_pages["api.md"]
    assert [name for name in cascado.__all__ if f"`cascado.{name}" not in text] == []
