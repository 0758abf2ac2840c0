"""Fixtures that all tests share."""

import os
import subprocess
import sys
from pathlib import Path

# Idle BLAS and OpenMP threads spin, on cores that parallel tests need. NumPy reads this on import.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest

import cascado
import synthetic
import training_effort

# Training must give the same result with and without a connection, so it never finds the backbone.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(Path(__file__).with_name("no-cache"))}
# A parallel worker inherits these variables.
ONLINE_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in OFFLINE}
os.environ |= OFFLINE


@pytest.fixture(scope="session")
def backbone_file():
    """Return the path of the pretrained weights, or skip the test if they cannot be downloaded."""
    code = "from cascado.training.network import backbone; print(backbone.download_weights())"
    process = subprocess.run(
        [sys.executable, "-c", code], env=ONLINE_ENVIRONMENT, capture_output=True, text=True
    )
    if "BackboneUnavailableError" in process.stderr:
        pytest.skip("needs the backbone's weights, which cannot be downloaded")
    process.check_returncode()
    return Path(process.stdout.strip())


@pytest.fixture(scope="session")
def detector():
    """Return a detector trained on synthetic plates."""
    return cascado.train(synthetic.make_dataset(seed=0), schedule=synthetic.QUICK_SCHEDULE)


@pytest.fixture(scope="session")
def model_file(detector, tmp_path_factory):
    """Return the path of `detector`, saved as plate.json."""
    path = tmp_path_factory.mktemp("model") / "plate.json"
    detector.save(path)
    return path


@pytest.fixture
def low_effort(monkeypatch):
    """Run every step of this process's trainings with few samples, candidates and trees."""
    for name in ("quick", "normal", "thorough"):
        training_effort.scale_effort(monkeypatch, name, fraction=0.03, max_tree_count=32)
    training_effort.shrink_label_search(monkeypatch)
    monkeypatch.setattr("cascado.training.data.duplicates._ROTATION_DEGREES", (0,))


@pytest.fixture
def labelled_image():
    """Return the gray pixels of a 320x240 image, and the xyxy boxes of its three plates."""
    return synthetic.make_image(np.random.default_rng(100), object_count=3, size=(320, 240))


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of the public data sets, or skip the test if it does not exist."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the public data sets in ../shared/data; see docs/benchmarks.md")
    return directory
