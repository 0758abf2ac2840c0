"""Writes small data sets for the tests of the label readers."""

from PIL import Image

WIDTH, HEIGHT = 100, 50


def write_files(root, contents, images=()):
    """Write `contents`, {path: text or bytes}, and a PNG at each of `images`; return `root`.

    `images` is a sequence of paths, or one string of paths that are separated by spaces.
    """
    images = images.split() if isinstance(images, str) else images
    for name in (*contents, *images):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    for name in images:
        Image.linear_gradient("L").resize((WIDTH, HEIGHT)).save(root / name, "PNG")
    return root


def make_voc_xml(*objects, filename="a.png"):
    """Return a Pascal VOC file with `objects`, each (class name, zero-based xyxy, difficult)."""
    elements = "".join(
        f"<object><name>{class_name}</name><difficult>{difficult}</difficult>"
        "<part><name>x</name><bndbox><xmin>1</xmin></bndbox></part>"
        f"<bndbox><xmin>{left + 1}</xmin><xmax>{right}</xmax>"
        f"<ymin>{top + 1}</ymin><ymax>{bottom}</ymax></bndbox></object>\n"
        for class_name, (left, top, right, bottom), difficult in objects
    )
    return (
        f"<annotation>\n<filename>{filename}</filename><path>C:\\me\\{filename}</path>"
        f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>\n{elements}</annotation>\n"
    )


def get_image_stems(dataset):
    return [photo.image.stem for photo in dataset.photos]
