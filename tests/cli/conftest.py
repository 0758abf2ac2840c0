import pytest

import synthetic


@pytest.fixture
def coco_directory(tmp_path):
    """A COCO data set of 12 images with two plates each."""
    return synthetic.write_coco(synthetic.make_dataset(seed=5, image_count=12), tmp_path / "data")
