"""Compiles programs against the C library in `$CASCADO_PREFIX`, and runs them: `make test-c`."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

import cascado
from network_models import make_network_model

CRATE = Path(__file__).parents[1]
ROOT = CRATE.parents[1]
PREFIX = Path(os.environ["CASCADO_PREFIX"])
FIXTURES = ROOT / "tests" / "fixtures"
FACE_MODEL = ROOT / "python" / "cascado" / "models" / "face.json"
OPENCV_CASCADE = Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=99", "--leak-check=full"]


def run_command(*arguments, input=b"", expected_exit_code=0):
    """Return the standard output of the command, or its standard error if it must fail."""
    paths = {"PKG_CONFIG_PATH": PREFIX / "lib" / "pkgconfig", "LD_LIBRARY_PATH": PREFIX / "lib"}
    process = subprocess.run(
        list(map(str, arguments)), input=input, env=os.environ | paths, capture_output=True
    )
    assert process.returncode == expected_exit_code, process.stderr.decode()
    return (process.stderr if expected_exit_code else process.stdout).decode()


def compile_program(source, directory, is_static=False):
    """Compile `source` with the flags from pkg-config, and return the program's path."""
    compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++20"]
    flags = run_command("pkg-config", "--cflags", "--libs", *["--static"] * is_static, "cascado")
    if is_static:
        flags = flags.replace("-lcascado", "-l:libcascado.a")
    program = directory / source.stem
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run_command(*compiler, *warnings, "-pthread", source, *shlex.split(flags), "-o", program)
    assert ("libcascado" in run_command("ldd", program)) != is_static
    return program


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="module")
def c_example(directory):
    return compile_program(CRATE / "examples" / "detect.c", directory)


@pytest.fixture(scope="module")
def cpp_example(directory):
    return compile_program(CRATE / "examples" / "detect_frames.cpp", directory, is_static=True)


@pytest.fixture(scope="module")
def api_checker(directory):
    return compile_program(CRATE / "tests" / "check_api.c", directory)


@pytest.fixture(scope="module")
def network_file(directory):
    make_network_model().to_detector().save(directory / "network.json")
    return directory / "network.json"


@pytest.fixture(scope="module")
def portrait():
    """Return an RGB image with one face, whose width is no multiple of a vector's."""
    return np.ascontiguousarray(astronaut()[:320:2, 60:430:2])


def assert_equal_to_python(lines, model_path, pixels):
    """Assert that `lines` are the printed detections of `model_path` in the RGB `pixels`."""
    detections = cascado.load(model_path).detect(pixels)
    rows = zip(detections.labels, detections.scores, detections.xyxy, strict=True)
    expected = [
        " ".join([label, f"{score:.4f}", *map("{:.2f}".format, xyxy)])
        for label, score, xyxy in rows
    ]
    assert lines == expected
    assert expected


def assert_examples_equal_python(c_command, cpp_command, model_path, pixels, directory):
    """Run the C example on `pixels` as a file, and the C++ example on two such frames."""
    Image.fromarray(pixels).save(image_path := directory / "image.pnm", "PPM")
    lines = run_command(*c_command, model_path, image_path).splitlines()
    assert_equal_to_python(lines, model_path, pixels)
    frame = np.asarray(Image.fromarray(pixels).convert("RGB"))[..., ::-1].tobytes()
    actual = run_command(*cpp_command, model_path, *pixels.shape[1::-1], input=2 * frame)
    assert actual.splitlines() == [f"{index} {line}" for index in range(2) for line in lines]


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*.json")), ids=lambda path: path.stem)
def test_examples_equal_python_for_stored_model(path, c_example, cpp_example, tmp_path):
    pixels = np.array(Image.open(FIXTURES / "scene.png").convert("L"))
    if "color" in path.stem:
        pixels = np.dstack([pixels] * 3).astype(int)
        pixels[50:102, 83:135] += [20, -10, 0]
        pixels = pixels.clip(0, 255).astype(np.uint8)
    assert_examples_equal_python([c_example], [cpp_example], path, pixels, tmp_path)


@pytest.mark.parametrize("path", [FACE_MODEL, OPENCV_CASCADE], ids=lambda path: path.stem)
def test_examples_equal_python_for_faces(path, c_example, cpp_example, portrait, tmp_path):
    assert_examples_equal_python([c_example], [cpp_example], path, portrait, tmp_path)


def test_examples_equal_python_for_network_under_valgrind(
    c_example, cpp_example, network_file, portrait, tmp_path
):
    commands = [*VALGRIND, c_example], [*VALGRIND, cpp_example]
    assert_examples_equal_python(*commands, network_file, portrait, tmp_path)


def test_examples_report_error_when_model_is_absent(c_example, cpp_example, portrait, tmp_path):
    Image.fromarray(portrait).save(tmp_path / "a.ppm")
    for command in ([c_example, "b.json", tmp_path / "a.ppm"], [cpp_example, "b.json", 1, 1]):
        assert "Error: b.json: No such file" in run_command(*command, expected_exit_code=1)


@pytest.mark.parametrize(
    ("model_path", "checks", "wrapper"),
    [
        (None, "errors,formats,options,bytes,threads", VALGRIND),
        (FIXTURES / "format-2-review.json", "formats", VALGRIND),
        (OPENCV_CASCADE, "bytes,threads", []),
        (FACE_MODEL, "formats,threads,fork", []),
    ],
    ids=["network", "cascade", "opencv", "face"],
)
def test_api_checks_pass(model_path, checks, wrapper, api_checker, network_file, portrait):
    pixels = portrait
    if wrapper:
        scene = np.asarray(Image.open(FIXTURES / "scene.png").convert("RGB"))[40:115, 40:149]
        pixels = scene // np.uint8([1, 1, 2])
    arguments = checks, model_path or network_file, *pixels.shape[1::-1]
    actual = run_command(*wrapper, api_checker, *arguments, input=pixels.tobytes())
    assert actual.strip() == cascado.__version__


def test_pkg_config_reports_version():
    assert run_command("pkg-config", "--modversion", "cascado").strip() == cascado.__version__


def test_header_has_checksum_of_sources():
    sources = [CRATE / "cbindgen.toml", *sorted((CRATE / "src").glob("*.rs"))]
    checksum = run_command("cksum", input=b"".join(map(Path.read_bytes, sources))).strip()
    assert checksum in (PREFIX / "include" / "cascado.h").read_text(), "run: make c-header"


def test_docs_quote_examples():
    page = (ROOT / "docs" / "deploying.md").read_text(encoding="utf-8")
    examples = "".join(path.read_text() for path in (CRATE / "examples").iterdir())
    blocks = re.findall(r"(?ms)^```(?:c|cpp)\n(.*?)^```$", page)
    assert blocks
    assert [block for block in blocks if block not in examples] == []
