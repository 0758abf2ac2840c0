from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
from PIL import Image

import cascado
import synthetic
from cascado.model import Model
from cascado.report import render_report
from cascado.summary import TrainingSummary

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_with_escaped_text(tmp_path):
    photos = []
    for index, photo in enumerate(synthetic.make_dataset(0, image_count=25).photos):
        Image.fromarray(photo.image).save(file := tmp_path / f"{MARKUP}{index}.png")
        # No detector finds this box, which extends past the image.
        photos.append(cascado.Photo(file, np.vstack([photo.objects_xyxy, [190, 0, 260, 12]])))
    photos.append(cascado.Photo(tmp_path / f"missing{MARKUP}.png"))
    schedule = replace(synthetic.QUICK_SCHEDULE, node_sizes=(2, 2), reviews=[])
    report = tmp_path / "new" / "report.html"
    detector = cascado.train(cascado.Dataset(photos, MARKUP), schedule=schedule, report=report)

    page = ParsedPage(report.read_text())
    metrics = detector.training["validation"]
    for expected in (
        f"cascado: {MARKUP}",
        f"missing{MARKUP}.png",
        detector.training["stopped"],
        f"{metrics['average_precision']:.3f}",
        " ms",
    ):
        assert expected in page.text
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) >= min(round(metrics["objects"] * (1 - metrics["recall"])), 24) > 0
    assert all(source.startswith("data:image/jpeg") for source in sources)
    assert not any("onerror" in attributes or "href" in attributes for _, attributes in page.tags)
    assert [tag for tag, _ in page.tags].count("svg") == 2


def test_report_gives_file_and_coordinates_of_every_missing_label(detector, labelled_image):
    pixels, xyxy = labelled_image
    photo = cascado.Photo("photos/a.png", xyxy)
    html = render_report(
        Model.from_detector(detector),
        [(photo, xyxy, [0.9] * 3, [0] * 3)],
        [(photo, np.array([index, 2.2, 50, 60])) for index in range(30)],
        [],
        TrainingSummary(0.1, 1, (320, 240), []),
        lambda photos: ((each, pixels[..., np.newaxis]) for each in photos),
    )
    page = ParsedPage(html.decode())
    assert "a.png · 0, 2, 50, 60" in page.text
    assert all(f"photos/a.png{index}, 2, 50, 60" in page.text for index in range(30))
    assert "details" not in dict(page.tags)
