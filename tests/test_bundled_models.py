import pytest

import cascado
from cascado.detector import BUNDLED_MODELS, get_model_path
from cascado.training.data.synthetic_images import rotate_photo


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_bundled_model_is_under_one_megabyte(name):
    assert get_model_path(name).stat().st_size < 10**6


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_bundled_model_has_label_of_its_name(name):
    assert cascado.load(name).label == name.partition("-")[0]


@pytest.mark.parametrize("name", ["person", "person-hog-cov"])
def test_person_model_reaches_recall_on_inria(name, data_directory):
    dataset = cascado.read_dataset(data_directory / "inria-person/test")
    subset = cascado.Dataset(dataset.photos[::24])
    evaluation = cascado.evaluate(cascado.load(name), subset, protocol="caltech", min_size=80)
    assert evaluation.recall_at(1) > 0.75


@pytest.mark.parametrize(("degrees", "min_recall"), [(0, 0.9), (30, 0.82)])
def test_face_model_reaches_recall_on_cmu_mit(degrees, min_recall, data_directory):
    photos = cascado.read_dataset(data_directory / "cmu-mit").photos
    rolled = cascado.Dataset([rotate_photo(it, it.pixels(color=False), degrees) for it in photos])
    assert cascado.evaluate(cascado.load("face"), rolled).recall_at(0.1) > min_recall
