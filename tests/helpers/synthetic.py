"""Synthetic images of a simple object, a plate with a keyhole, on a cluttered background."""

import json

import numpy as np
from PIL import Image, ImageDraw

import cascado

QUICK_SCHEDULE = cascado.Schedule(node_sizes=(4, 8, 16, 32), positives=2000, negatives=1500)


def draw_plate(size, rng):
    """Return a gray PIL image of a plate, `size` pixels square, in random intensities."""
    image = Image.new("L", (96, 96), int(rng.integers(170, 230)))
    canvas = ImageDraw.Draw(image)
    foreground = int(rng.integers(20, 70))
    canvas.rectangle((0, 0, 95, 95), outline=foreground, width=8)
    canvas.ellipse((30, 18, 66, 54), fill=foreground)
    canvas.polygon([(48, 36), (34, 78), (62, 78)], fill=foreground)
    return image.resize((size, size), Image.Resampling.LANCZOS)


def make_image(rng, object_count=2, size=(200, 150)):
    """Return gray pixels of `size` (width, height), and the xyxy boxes of `object_count` plates."""
    width, height = size
    image = Image.new("L", size, int(rng.integers(80, 180)))
    canvas = ImageDraw.Draw(image)
    for _ in range(width * height // 600):
        corner = rng.uniform(-10, size)
        draw_shape = (canvas.ellipse, canvas.rectangle)[rng.integers(2)]
        draw_shape([*corner, *(corner + rng.uniform(4, 40, 2))], fill=int(rng.integers(256)))
    boxes = []
    for index in range(object_count):
        # Each plate has its own column of the image, so none overlap.
        plate_size, column_width = int(rng.integers(26, 70)), width // object_count
        left = index * column_width + int(rng.integers(column_width - plate_size))
        top = int(rng.integers(height - plate_size))
        image.paste(draw_plate(plate_size, rng), (left, top))
        boxes.append([left, top, left + plate_size, top + plate_size])
    noisy = np.asarray(image) + rng.normal(0, 3, (height, width))
    return noisy.clip(0, 255).astype(np.uint8), np.array(boxes, dtype=float)


def make_dataset(seed, image_count=40):
    """Return a data set of `image_count` images in memory, with two plates each."""
    rng = np.random.default_rng(seed)
    return cascado.Dataset([cascado.Photo(*make_image(rng)) for _ in range(image_count)], "plate")


def write_coco(data, directory):
    """Write `data` as images/000.png, ... and annotations.json, and return `directory`."""
    (directory / "images").mkdir(parents=True)
    images, annotations = [], []
    for image_id, photo in enumerate(data.photos):
        file_name, (height, width) = f"{image_id:03}.png", photo.image.shape
        Image.fromarray(photo.image).save(directory / "images" / file_name)
        images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        rows = zip(photo.objects_xyxy.tolist(), photo.class_ids.tolist(), strict=True)
        for (left, top, right, bottom), class_id in rows:
            xywh = [left, top, right - left, bottom - top]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": class_id + 1,
                    "bbox": xywh,
                }
            )
    categories = [{"id": index, "name": name} for index, name in enumerate(data.labels, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (directory / "annotations.json").write_text(json.dumps(document))
    return directory
