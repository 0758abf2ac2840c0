"""A write that fails or is killed leaves the earlier file intact."""

import csv
import json
import os
import subprocess
import sys
import time

import pytest
from PIL import Image
from skimage.data import astronaut

import cascado
from subprocess_runner import linux_only

pytestmark = linux_only

LOAD_MODEL = "import cascado, sys\nmodel = cascado.load('face')\n"
SAVE_MODEL = "model.save(sys.argv[1])"
RUN_COMMAND = "from cascado.__main__ import run; run()"


def make_size_limit_code(byte_count):
    """Return Python code after which a write past `byte_count` fails, as on a full disk."""
    return f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({byte_count}, {byte_count}))\n"


def run_python(code, *arguments, launcher=()):
    """Run `code` with `arguments` in a new interpreter, prefixed by the command `launcher`."""
    command = [*launcher, sys.executable, "-B", "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def read_directory(directory):
    """Return the contents of each file in `directory`, by path."""
    return {path: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def model_path(tmp_path):
    cascado.load("person").save(path := tmp_path / "model.json")
    return path


@pytest.fixture
def image_path(tmp_path):
    Image.fromarray(astronaut()).reduce(2).save(path := tmp_path / "portrait.jpg")
    return path


def test_save_keeps_earlier_file_when_disk_is_full(model_path):
    expected = read_directory(model_path.parent)
    process = run_python(LOAD_MODEL + make_size_limit_code(1000) + SAVE_MODEL, model_path)
    assert f"File too large: '{model_path}'" in process.stderr
    assert read_directory(model_path.parent) == expected


def test_save_rejects_write_protected_file(model_path):
    expected = read_directory(model_path.parent)
    model_path.chmod(0o444)
    # Root may write anything, unless it drops that capability.
    launcher = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    process = run_python(LOAD_MODEL + SAVE_MODEL, model_path, launcher=launcher)
    assert "PermissionError" in process.stderr
    assert read_directory(model_path.parent) == expected


def test_save_never_exposes_incomplete_file(tmp_path):
    expected = cascado.load("face").to_json()
    (path := tmp_path / "model.json").write_text(expected)
    code = f"{LOAD_MODEL}print(flush=True)\nwhile True:\n    {SAVE_MODEL}"
    with subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        save_times, deadline = set(), time.monotonic() + 60
        try:
            while len(save_times) < 20 and time.monotonic() < deadline:
                save_times.add(path.stat().st_mtime_ns)
                assert path.read_text() == expected
        finally:
            process.kill()
    assert len(save_times) == 20
    assert path.read_text() == expected


PARSERS = {
    ".json": json.loads,
    ".jsonl": lambda text: list(map(json.loads, text.splitlines())),
    ".csv": lambda text: list(csv.DictReader(text.splitlines())),
}


@pytest.mark.parametrize("suffix", PARSERS)
def test_detect_keeps_complete_records_when_disk_is_full(image_path, suffix):
    path = image_path.with_name(f"out{suffix}")
    arguments = "detect", "face", *[image_path] * 4, "-o", path
    run_python(RUN_COMMAND, *arguments)
    earlier_text = path.read_text()
    # In a COCO file, only the footer fails to fit.
    process = run_python(make_size_limit_code(len(earlier_text) - 1) + RUN_COMMAND, *arguments)
    assert process.returncode == 1
    assert f"{path}: File too large" in process.stderr
    assert path.read_text() == earlier_text
    partial_text = path.with_suffix(f".partial{suffix}").read_text()
    assert PARSERS[suffix](partial_text) == PARSERS[suffix](earlier_text)[:3]


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- >&- 2>&-"])
def test_detect_writes_results_when_stderr_is_unusable(image_path, redirection):
    path = image_path.with_name("out.jsonl")
    launcher = "sh", "-c", f'"$@" {redirection}', "sh"
    arguments = "detect", "face", "absent.png", image_path, "-o", path
    assert run_python(RUN_COMMAND, *arguments, launcher=launcher).returncode != 0
    assert len(json.loads(path.read_text())["detections"]) == 1
