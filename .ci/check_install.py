"""Install cascado without extras into a new virtual environment, and run smoke tests there."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import venv
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

TESTS_DIRECTORY = Path(__file__).resolve().parents[1] / "tests"
FIXTURE_IMAGE = TESTS_DIRECTORY / "fixtures" / "scene.png"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", help="a wheel, source distribution or URL")
    parser.add_argument("--emulator", default="", help="a command that runs Python on another CPU")
    parser.add_argument("--level", default="", help="the expected SIMD level")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        venv.create(Path(directory, "env"), with_pip=True)
        scripts_directory = Path(directory, "env", "Scripts" if os.name == "nt" else "bin")
        python = scripts_directory / "python"
        subprocess.run([python, "-m", "pip", "install", "--quiet", arguments.package], check=True)
        subprocess.run([scripts_directory / "cascado", "--version"], check=True)
        command = [str(python), "-I", str(Path(__file__).resolve()), "--installed", arguments.level]
        subprocess.run([*shlex.split(arguments.emulator), *command], cwd=directory, check=True)


def run_checks(expected_level: str) -> None:
    """Run every check inside the new environment. An empty `expected_level` accepts any."""
    import cascado

    level = cascado.simd_level()
    assert Path(cascado.__file__).is_relative_to(sys.prefix), cascado.__file__
    assert expected_level in ("", level), f"expected SIMD level {expected_level}, got {level}"
    print(f"Python {sys.version.split()[0]}, SIMD level {level}", flush=True)
    for check in (check_models, check_training, check_classifier, check_missing_extras):
        check()
        print(f"{check.__name__}: passed", flush=True)


def check_models() -> None:
    """Check that the bundled models run, and that the fixture models give their recorded boxes."""
    import numpy as np

    import cascado

    for name in ("face", "person", "person-hog-cov"):
        detector = cascado.load(name)
        assert detector.label == name.partition("-")[0]
        assert not detector.detect(np.full((160, 120, 3), 128, np.uint8)), name
    recorded = json.loads(FIXTURE_IMAGE.with_name("detections.json").read_bytes())
    for name, expected in recorded.items():
        # The fixture image is gray, which a model that requires color rejects.
        if name.endswith(".json") and "requires-color" not in name:
            detector = cascado.load(FIXTURE_IMAGE.with_name(name))
            detections = detector.detect(FIXTURE_IMAGE, threshold=-np.inf)
            actual = np.c_[detections.xyxy, detections.scores]
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, err_msg=name)


def check_training() -> None:
    """Check a detector trained on synthetic images. Write plate.json and plates/ for later use."""
    import cascado

    sys.path.append(str(TESTS_DIRECTORY / "helpers"))
    synthetic = import_module("synthetic")
    training_data, test_data = synthetic.make_dataset(seed=0), synthetic.make_dataset(seed=1)
    detector = cascado.train(training_data, schedule=synthetic.QUICK_SCHEDULE, report="log.html")
    detector.save("plate.json")
    recall = cascado.evaluate(cascado.load("plate.json"), test_data).recall_at(1)
    assert recall > 0.9, recall
    synthetic.write_coco(synthetic.make_dataset(seed=1, image_count=2), Path("plates"))
    assert json.loads(run_command("detect", "plate.json", FIXTURE_IMAGE))["detections"]


def check_classifier() -> None:
    """Check that a classifier fits linearly separable data."""
    import numpy as np

    import cascado

    features = np.random.default_rng(0).normal(size=(400, 5))
    labels = features[:, 0] + features[:, 1] > 0
    assert cascado.PAUCEnsClassifier().fit(features, labels).score(features, labels) > 0.8


def check_missing_extras() -> None:
    """Check that each command that needs an extra fails, and names what to install."""
    Path("clip.mp4").write_bytes(b"never read")
    for module, requirement, command in [
        ("av", "'cascado[video]'", "detect face clip.mp4"),
        ("distributed", "'cascado[dask]'", "detect face plates --scheduler inproc://unused"),
        ("matplotlib", "matplotlib", "eval plate.json plates --draw curve.png"),
        ("skimage", "scikit-image", "demo"),
    ]:
        assert find_spec(module) is None, f"{module} was installed without its extra"
        stderr = run_command(*command.split(), expected_exit_code=1)
        assert f"pip install {requirement}" in stderr, stderr


def run_command(*arguments: object, expected_exit_code: int = 0) -> str:
    """Run `cascado` with `arguments`, and return its stdout, or its stderr on an expected failure.

    It runs in this process, since an emulator does not apply to child processes.
    """
    from click.testing import CliRunner

    from cascado.cli import main

    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result.stderr if expected_exit_code else result.stdout


if __name__ == "__main__":
    if sys.argv[1:2] == ["--installed"]:
        run_checks(sys.argv[2])
    else:
        main()
