from itertools import compress

import numpy as np
import pytest
from PIL import Image

import cascado
import synthetic
from cascado import Photo
from cascado.training.data.reading import read_training_data
from cascado.training.data.split import DatasetSplit, choose_validation_images
from cascado.training.data.synthetic_images import rotate_photo
from cascado.training.image_cache import ImageCache

SCENE_COUNT = 40


def find_validation_indices(photos, seed=0):
    cache, rng = ImageCache(color=False, threads=1), np.random.default_rng(seed)
    data = read_training_data(cascado.Dataset(photos), [], cache, rng)
    validation = data.split.validation_objects + data.split.validation_backgrounds
    return sorted(map(data.dataset.photos.index, validation))


def add_noise(photo, rng, deviation=2):
    pixels = photo.image + rng.normal(0, deviation, photo.image.shape)
    return Photo(pixels.clip(0, 255).astype(np.uint8), photo.objects_xyxy)


def mirror_photo(photo):
    xyxy, width = photo.objects_xyxy, photo.image.shape[1]
    return Photo(
        photo.image[:, ::-1], xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]
    )


def transpose_photo(photo):
    return Photo(photo.image.T, photo.objects_xyxy[:, [1, 0, 3, 2]])


def crop_photo(photo):
    left, top = (photo.objects_xyxy[:, :2].min(axis=0) // 3).astype(int)
    right, bottom = ((photo.objects_xyxy[:, 2:].max(axis=0) + 2 * np.r_[200, 150]) // 3).astype(int)
    return Photo(photo.image[top:bottom, left:right], photo.objects_xyxy - [left, top] * 2)


def halve_photo(photo):
    return Photo(np.asarray(Image.fromarray(photo.image).reduce(2)), photo.objects_xyxy / 2)


AUGMENTATIONS = {
    "identity": lambda photo: photo,
    "mirror": mirror_photo,
    "vertical_flip": lambda photo: transpose_photo(mirror_photo(transpose_photo(photo))),
    "quarter_turn": lambda photo: transpose_photo(mirror_photo(photo)),
    "darken": lambda photo: Photo(photo.image // 4 * 3, photo.objects_xyxy),
    "brighten": lambda photo: Photo(photo.image.clip(max=225) + 30, photo.objects_xyxy),
    "halve": halve_photo,
    "crop": crop_photo,
    "rotation": lambda photo: rotate_photo(photo, photo.image[..., np.newaxis], 8),
}


def make_scenes(rng):
    """Return unrelated images. Their objects are clutter, so that no two look alike."""
    return [
        Photo(
            synthetic.make_image(rng, object_count=0)[0],
            np.tile(rng.integers(40, 80, 2), 2) + np.r_[0, 0, 30, 30],
        )
        for _ in range(SCENE_COUNT)
    ]


def make_static_frames(rng, count=SCENE_COUNT):
    """Return the frames of a static camera, across which one object moves."""
    background, plate = synthetic.make_image(rng, object_count=0)[0], synthetic.draw_plate(26, rng)
    frames = []
    for index in range(count):
        left, top = 5 + 160 * index // count, 30 + 60 * index // count
        pixels = background.copy()
        pixels[top : top + 26, left : left + 26] = plate
        frames.append(add_noise(Photo(pixels, [left, top, left + 26, top + 26]), rng))
    return frames


def compute_leak_rate(originals, copies):
    """Return the fraction of validation images whose copy is a training image, for two seeds."""
    is_leak = []
    for seed in range(2):
        indices = find_validation_indices([*originals, *copies], seed)
        assert len(indices) >= len(originals) / 5
        is_leak += [
            (index + len(originals)) % (2 * len(originals)) not in indices for index in indices
        ]
    return np.mean(is_leak)


@pytest.mark.parametrize(
    ("make_photos", "name"),
    [
        *((make_scenes, name) for name in AUGMENTATIONS),
        # A resampled copy can differ from its original as much as the next frame does.
        *(
            (make_static_frames, name)
            for name in AUGMENTATIONS
            if name not in ("halve", "rotation")
        ),
    ],
)
def test_split_keeps_augmented_copies_together(name, make_photos):
    rng = np.random.default_rng(0)
    originals = make_photos(rng)
    copies = [add_noise(AUGMENTATIONS[name](photo), rng) for photo in originals]
    assert compute_leak_rate(originals, copies) == 0


def test_split_keeps_several_noisy_copies_together():
    rng = np.random.default_rng(0)
    scenes = [Photo(synthetic.make_image(rng)[0], [5, 5, 40, 40]) for _ in range(20)]
    actual = find_validation_indices([add_noise(it, rng, 4) for _ in range(3) for it in scenes])
    assert len(actual) == 12
    assert len({index % 20 for index in actual}) == 4


def test_split_validates_on_contiguous_frames_when_scene_is_constant():
    rng = np.random.default_rng(0)
    scene = Photo(synthetic.make_image(rng)[0], [5, 5, 40, 40])
    actual = find_validation_indices([add_noise(scene, rng, 4) for _ in range(50)])
    assert actual == list(range(actual[0], actual[0] + 10))


def test_split_validates_on_contiguous_frames_when_camera_is_static():
    actual = find_validation_indices(make_static_frames(np.random.default_rng(0), 100))
    assert len(actual) >= 10
    assert np.count_nonzero(np.diff(actual) > 1) <= 1


def test_split_keeps_recordings_whole_when_frames_are_shuffled():
    rng = np.random.default_rng(0)
    frames = [frame for _ in range(10) for frame in make_static_frames(rng, 8)]
    order = rng.permutation(len(frames))
    actual = order[find_validation_indices([frames[index] for index in order])] // 8
    assert np.unique_counts(actual).counts.tolist() == [8, 8]


def test_split_keeps_recordings_whole_when_some_frames_have_no_object():
    rng = np.random.default_rng(0)
    frames = [frame for _ in range(10) for frame in make_static_frames(rng, 8)]
    frames[::2] = [Photo(frame.image) for frame in frames[::2]]
    actual = np.array(find_validation_indices(frames)) // 8
    assert np.unique_counts(actual).counts.tolist() == [8, 8]


def test_split_keeps_given_groups_whole():
    scenes = make_scenes(np.random.default_rng(0))
    photos = [Photo(it.image, it.objects_xyxy, group=i % 10) for i, it in enumerate(scenes)]
    actual = np.array(find_validation_indices(photos)) % 10
    assert np.unique_counts(actual).counts.tolist() == [4, 4]


@pytest.mark.parametrize("count", [2, 3, 20, 1500])
def test_choose_validation_images_keeps_groups_whole(count):
    groups = np.arange(count) % max(2, count // 3)
    actual = choose_validation_images(groups, np.ones(count, int), np.random.default_rng(0))
    assert count / 12 < actual.sum() <= min(max(2, count / 3), count - 1)
    assert not set(groups[actual]) & set(groups[~actual])


@pytest.mark.parametrize(
    ("groups", "object_counts", "expected"),
    [
        ([0] + [1] * 29, [1] * 30, 1),
        ([0, 1], [20, 1], 1),
        ([0] + [1] * 14 + [2] * 14, [1] * 29, 14),
    ],
)
def test_choose_validation_images_balances_object_counts(groups, object_counts, expected):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        is_validation = choose_validation_images(np.array(groups), np.array(object_counts), rng)
        assert sum(compress(object_counts, is_validation)) == expected


def test_choose_validation_images_avoids_a_set_of_only_sparse_images():
    groups, object_counts = np.arange(100) // 20, np.repeat([1, 1, 1, 15, 15], 20)
    for seed in range(8):
        is_validation = choose_validation_images(groups, object_counts, np.random.default_rng(seed))
        assert object_counts[is_validation].sum() == 300


def test_split_does_not_validate_on_half_of_the_images():
    rng = np.random.default_rng(0)
    actual = find_validation_indices([*make_static_frames(rng, 50), *make_static_frames(rng, 50)])
    assert 10 <= len(actual) <= 25


@pytest.mark.parametrize("copy_count", [2, 3, 10])
def test_split_keeps_copies_together_when_there_are_two_images(copy_count):
    rng = np.random.default_rng(0)
    scenes = make_scenes(rng)[:2]
    actual = find_validation_indices([add_noise(it, rng, 0) for it in scenes * copy_count])
    assert len(actual) == copy_count
    assert len({index % 2 for index in actual}) == 1


@pytest.mark.parametrize("groups", [np.arange(40), np.arange(40) // 10])
def test_choose_validation_images_leaves_each_class_in_training(groups):
    # The first half of the images has 10 classes, which two neighbors share.
    class_ids = np.minimum(np.arange(40) // 2, 10)[:, np.newaxis]
    for seed in range(20):
        rng = np.random.default_rng(seed)
        is_validation = choose_validation_images(groups, np.ones(40, int), rng, class_ids)
        assert 8 <= is_validation.sum() <= 10
        assert len(np.unique(class_ids[~is_validation])) == 11


def test_given_validation_images_ignore_class_without_training_boxes():
    train, validation = synthetic.make_dataset(seed=0, image_count=2).photos
    validation = Photo(validation.image, validation.objects_xyxy, class_ids=np.array([0, 1]))
    data = cascado.Dataset(
        [train], ("a", "b"), validation=cascado.Dataset([validation], ("a", "b"))
    )
    cache, rng = ImageCache(color=False, threads=1), np.random.default_rng(0)
    (actual,) = read_training_data(data, [], cache, rng).split.validation_objects
    assert actual.class_ids.tolist() == [0]
    assert actual.ignored_xyxy.tolist() == validation.objects_xyxy[1:].tolist()


@pytest.mark.parametrize(
    ("image_counts", "expected"),
    [((41, 9), True), ((42, 9), False), ((10, 10), False), ((5,), False)],
)
def test_split_is_few_shot_only_with_few_images_and_rare_class(image_counts, expected):
    class_ids = np.repeat(range(len(image_counts)), image_counts)
    photos = [Photo(np.zeros((9, 9), np.uint8), [[0, 0, 5, 5]], class_ids=[it]) for it in class_ids]
    split = DatasetSplit(photos[2:], photos[:2], [], [], is_cropped=False)
    assert split.is_few_shot == split.include_validation_images().is_few_shot == expected
