"""A small valid file of each supported type, a mutator, and the checks for mutated files.

The mutation tests and the fuzzers in `fuzz/` share them.
"""

import json
import random
import re
import struct
import time
import warnings
from collections.abc import Callable
from copy import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import cascado
import opencv_cascades
from cascado.model import Backbone, DenseProposer, Model, ObjectClass, RoiHead, ScalePyramid, Size
from cascado.opencv import CascadeClassifier, lists, vec
from network_models import make_layer

# A reader needs milliseconds. The margin allows for a busy machine and the fuzzer's coverage.
MAX_CPU_SECONDS = 2
IMAGES = ("images/a.png", "images/b c.png")
_PIXELS = np.random.default_rng(0).integers(256, size=(48, 56, 3), dtype=np.uint8)


def read_labels(file):
    """Read the label `file`, validate its images, and then read its directory."""
    for photo in cascado.read_dataset(file, "cat", split="all").photos:
        cascado.datasets.screen_photo(photo, color=False)
    read_parent_directory(file)


def read_parent_directory(file):
    """Read all splits of the directory that holds `file`."""
    cascado.read_dataset(file.parent, "cat", split="all")


def read_train_split(file):
    """Read the train split of the directory that holds `file`."""
    cascado.read_dataset(file.parent, "cat", split="train")


def read_vec_file(file):
    """Read the `.vec` `file`, with its two unused header fields as the width and height."""
    with file.open("rb") as stream:
        width, height = (max(side, 1) for side in stream.read(12).ljust(12)[8::2])
    assert vec.read_vec(file, width, height).shape[1:] == (height, width)


def run_model(file):
    """Load the model `file`, and assert that its boxes and scores are valid."""
    detections = cascado.load(file).detect(_PIXELS, threshold=0)
    assert (detections.xyxy[:, 2:] > detections.xyxy[:, :2]).all()
    assert ((detections.scores >= 0) & (detections.scores <= 1)).all()


def run_cascade(file):
    """Run the OpenCV cascade `file` through both detection APIs."""
    run_model(file)
    assert (CascadeClassifier(file).detectMultiScale(_PIXELS, 1.5, 0) >= 0).all()


class Seed(NamedTuple):
    """A valid file, and the function that reads it."""

    name: str
    contents: bytes
    read: Callable[[Path], object] = read_labels
    extra_files: tuple[tuple[str, bytes], ...] = ()
    """The (name, contents) of other files that the reader needs; they are not mutated."""

    def prepare_directory(self, directory):
        """Write the images and `extra_files` to `directory`, and return the seed's path."""
        (directory / "images").mkdir(parents=True)
        for image in IMAGES:
            Image.linear_gradient("L").resize((40, 30)).save(directory / image)
        for name, contents in self.extra_files:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(contents)
        (directory / self.name).parent.mkdir(parents=True, exist_ok=True)
        return directory / self.name

    def is_accepted(self, file, contents):
        """Write `contents` to `file`, and return whether the reader accepts it.

        Raise unless a rejection is a `ValueError` that names the file or its directory.
        """
        file.write_bytes(contents)
        start = time.process_time()
        try:
            with warnings.catch_warnings(action="error"):
                self.read(file)
        except ValueError as error:
            # Other subclasses, such as UnicodeError, come from a library and explain nothing.
            is_expected_type = type(error) in (ValueError, cascado.ModelError)
            if not is_expected_type or not str(error).startswith(str(file.parent)):
                raise
            return False
        finally:
            assert time.process_time() - start < MAX_CPU_SECONDS
        return True


_BOX = {"image_id": 1, "category_id": 7, "bbox": [2, 3.5, 20, 15]}
_COCO = {
    "images": [
        {"id": 1, "file_name": "a.png", "width": 40, "height": 30},
        {"id": "2", "file_name": "C:\\x\\b c.png"},
    ],
    "categories": [{"id": 7, "name": "cat"}, {"id": 8.0, "name": "dog"}],
    "annotations": [
        {**_BOX, "iscrowd": 0, "visible": 0.5},
        {**_BOX, "image_id": 2, "iscrowd": 1, "ignore": False, "visible": 1, "label": "cat"},
    ],
}
_VOC = b"""<?xml version="1.0" encoding="utf-8"?><!-- one cat -->
<annotation><folder>images</folder><filename>a.png</filename>
<size><width>40</width><height>30</height></size>
<object><name>cat</name><difficult>0</difficult>
<bndbox><xmin>2</xmin><ymin>3</ymin><xmax>20.5</xmax><ymax>25</ymax></bndbox></object>
</annotation>"""
_DLIB = b"""<?xml version='1.0' encoding='ISO-8859-1'?>
<dataset><name>A & B</name><images><image file='images/a.png' width='40' height='30'>
<box top='3' left='2' width='20' height='15'><label>cat</label></box>
<box top='1' left='1' width='9' height='9' ignore='1'/></image></images></dataset>"""
_PASCAL = b"""# PASCAL Annotation Version 1.00
Image filename : "images/a.png"
Image size (X x Y x C) : 40 x 30 x 3
Objects with ground truth : 1 { "PAScat" }
# Top left pixel co-ordinates : (0, 0)
Bounding box for object 1 "PAScat" (Xmin, Ymin) - (Xmax, Ymax) : (2, 3) - (20, 25)
"""
_BBGT = b"% bbGt version=3\ncat 2 3 20 15 1 2 3 9 9 0 0\ncat? 1 1 9 9 0 0 0 0 0 1 0\n"
_YOLO = b"0 0.5 0.5 0.4 0.3\n# a polygon\n1 0.1 0.1 0.9 0.2 0.5 0.8\n"
_YAML = b"""path: . # here
train: [train.txt, "im\\x61ges"]
val: 'images'
names:
  0: cat
  1: 'dog''s'
"""
_RECTANGLE = {"x": 5, "y": 9, "width": 50, "height": 40, "rotation": 10, "rectanglelabels": ["cat"]}
_CELL = json.dumps([{**_RECTANGLE, "original_width": 40, "original_height": 30}]).replace('"', '""')
_INFO = b'images/a.png 2 2 3 20 15\n  1 1 9 9\n"images/b c.png" 1 0 0 8 8\n'
_LIST = b'images\\a.png\n# one more\n"images/b c.png"\n'
_NAMES, _TRAIN_LIST = ("classes.txt", b"cat\ndog\n"), ("train.txt", _LIST)

LABEL_SEEDS = {
    "coco": Seed("labels.json", json.dumps(_COCO).encode()),
    "voc": Seed("a.xml", _VOC),
    "voc-renamed": Seed("other.xml", _VOC),
    "dlib": Seed("labels.xml", _DLIB),
    "pascal": Seed("a.txt", _PASCAL),
    "bbgt": Seed("a.txt", _BBGT),
    "yolo": Seed("a.txt", _YOLO, extra_files=(_NAMES,)),
    "yolo-list": Seed(*_TRAIN_LIST, read_train_split, (("a.txt", _YOLO), _NAMES)),
    "yolo-names": Seed(*_NAMES, read_parent_directory, (("a.txt", _YOLO),)),
    # Passed as the path, a YAML file could direct the reader to any directory of the machine.
    "yolo-yaml": Seed("data.yaml", _YAML, read_train_split, (("a.txt", _YOLO), _TRAIN_LIST)),
    "csv": Seed(
        "labels.csv",
        b"filename,width,height,class,xmin,ymin,xmax,ymax,split,ignore\n"
        b"a.png,40,30,cat,2,3,20,25,train,no\nb c.png,,,,,,,,val,\n",
    ),
    "csv-fractions": Seed("labels.csv", b"Cats\nimage;cx;cy;w;h;label\na.png;0,5;0,5;0,2;0,4;cat"),
    "csv-bare": Seed("labels.csv", b'a.png,2,3,20,25,cat\n"b c.png",,,,,\n'),
    "label-studio": Seed("labels.csv", f'image,label\n/up/0123abcd-a.png,"{_CELL}"\n'.encode()),
    "fddb": Seed(
        "fold.txt",
        b"images/a\n2\n9 6 1.2 20 15 1\n5 4 -0.3 9 9 1\n",
        lambda file: cascado.read_dataset(file),
    ),
    "mot": Seed(
        "gt.txt",
        b"1,1,3,4,20,15,1,1,0.5\n1,2,1,1,9,9,0,7,1\n",
        cascado.read_dataset,
        (("img1/000001.png", b""),),
    ),
    "info": Seed("info.dat", _INFO, extra_files=(("bg.txt", b"images/b c.png\n"),)),
}
OPENCV_SEEDS = {
    "vec": Seed(
        "samples.vec",
        struct.pack("<iihh", 2, 48, 6, 8)
        + 2 * (b"\0" + np.tile(np.arange(0, 240, 40, dtype="<u2"), 8).tobytes()),
        read_vec_file,
    ),
    "info.dat": Seed("info.dat", _INFO, lists.read_info),
    "bg.txt": Seed("bg.txt", _LIST, lambda file: lists.read_image_list(file, [file.parent])),
}


def _make_cascade(feature_type, tree, *features):
    """Return the XML of a two-stage OpenCV cascade that repeats `tree`."""
    stages = [("-0.5", [tree]), ("-1.", [tree, tree])]
    return opencv_cascades.make_cascade_xml(12, 10, stages, features, feature_type).encode()


_EDGE = opencv_cascades.make_haar_feature("0 0 8 8 -1.", "0 0 4 8 2.")
_OLD_SPLIT = f"<feature>{_EDGE}</feature><threshold>0.01</threshold><left_val>-0.5</left_val>"
_OLD_LAYOUT = f"""<opencv_storage><eye><size>12 10</size><stages><_><trees><_>
<_>{_OLD_SPLIT}<right_node>1</right_node></_><_>{_OLD_SPLIT}<right_val>0.7</right_val></_>
</_></trees><stage_threshold>-0.6</stage_threshold></_></stages></eye></opencv_storage>"""
_CASCADES = {
    "stumps": _make_cascade("HAAR", ("0 -1 0 0.01", "0.8 -0.3"), _EDGE),
    "tilted-trees": _make_cascade(
        "HAAR",
        ("1 2 0 0.01 0 -1 1 -0.02 -2 -3 0 0.1", "0.8 -0.3 0.1 -0.9"),
        opencv_cascades.make_haar_feature("4 0 4 4 -1.", "4 0 2 4 2.", tilted=1),
        opencv_cascades.make_haar_feature("0 0 8 8 -1.", "0 0 4 4 2.", "4 4 4 4 2.5"),
    ),
    "lbp": _make_cascade("LBP", ("0 -1 0" + " -7 65" * 4, "0.8 -0.3"), "<rect>1 0 3 2</rect>"),
    "old-layout": _OLD_LAYOUT.encode(),
}
_FIXTURES = Path(__file__).parents[1] / "fixtures"


def _make_network_models():
    """Return tiny models by name, which together have every part of format 4."""
    rng = np.random.default_rng(0)
    depthwise = replace(
        make_layer(rng, 1, 1, 5, stride=2), stride=1, depthwise=True, residual=1, relu=False
    )
    layers = (make_layer(rng, 0, 4, 5, stride=2), depthwise, make_layer(rng, 2, 5, 5, stride=2))
    backbone = Backbone("", layers, (2, 3))
    dense_layers = tuple(make_layer(rng, index, 5, 5, relu=False, scale=5e-4) for index in (0, 1))
    head_layers = (make_layer(rng, 0, 64, 7, relu=False),)
    head = RoiHead(context=1.5, grid_sizes=(0, 1), layers=head_layers, prior_exponent=0.5)
    crop_head = replace(head, crop_size=32, min_score=0.01)
    parts = {"backbone": backbone, "classes": (ObjectClass("a"), ObjectClass("b", threshold=0.5))}
    fixed_size = DenseProposer(dense_layers, (2, 3), 0.1, input_size=32)
    pyramid = DenseProposer(dense_layers[:1], (1,), 0.1, 1, pyramid=ScalePyramid(Size(24, 24), 2))
    cascade = Model.from_detector(cascado.load(_FIXTURES / "format-2-review.json"))
    reviews = tuple(replace(refiner, min_score=0.01) for refiner in cascade.refiners)
    cascade = replace(cascade, training={}, refiners=reviews)
    dense = Model(scales_per_octave=4, **parts)
    return {
        "dense-heads": replace(dense, dense_proposer=fixed_size, heads=(head, crop_head)),
        "dense-pyramid": replace(dense, dense_proposer=pyramid, heads=(crop_head,)),
        "dense-review": replace(cascade, views=(), backbone=backbone, dense_proposer=fixed_size),
        "cascade-head": replace(cascade, heads=(crop_head,), **parts),
    }


MODEL_SEEDS = {
    **{name: Seed("model.xml", text, run_cascade) for name, text in _CASCADES.items()},
    **{
        file.stem: Seed("model.json", file.read_bytes(), run_model)
        for file in sorted(_FIXTURES.glob("format-*.json"))
    },
    **{
        name: Seed("model.json", model.to_detector().to_json().encode(), run_model)
        for name, model in _make_network_models().items()
    },
}

SEEDS = LABEL_SEEDS | OPENCV_SEEDS | MODEL_SEEDS

# The tokens that mutations insert: edge cases of numbers, names and syntax.
_EDGE_CASE_TOKENS = [
    *(b"0", b"-1", b"1e308", b"-1e308", b"1e-320", b"nan", b"NaN", b"Infinity", b"1,234"),
    *(b"9" * 20, b"9" * 400, b"9" * 5000, "²".encode(), "٣".encode(), b"a" * 300, b"a/" * 2100),
    *(b"null", b"true", b"[]", b"{}", b'""', b"[[1]]", b'{"a":1}', b"[" * 2000, b"<a>" * 2000),
    *(b"\\u0000", b"\\ud800", b"\0", b"\xff", b"\xef\xbb\xbf", b"\r", b"\n", b"\x0b", b"\x1c"),
    *(b"..", b"/", b"\\", b"C:", b"%00", b".png", b"&#0;", b"&amp;", b"<!--", b"<![CDATA["),
    *(b'"', b"'", b",", b";", b"#", b":", b" ", b"- ", b" " * 3000, b"\n" * 3000),
]
# The second pattern also matches a complete value, so that a mutation can change its type.
_TOKEN_PATTERNS = [
    rb"(?s)[-\w.]+|.",
    rb'(?s)\[[^][]*\]|""\w+""|"[^",]+"|<\w+>[^<]*</\w+>|[-\w.]+|.',
]


def mutate_tokens(contents, seed):
    """Return `contents` with a few tokens replaced, inserted, deleted or repeated."""
    rng = random.Random(seed)
    tokens = re.findall(rng.choice(_TOKEN_PATTERNS), contents)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randint(0, len(tokens))
        span = tokens[start : start + rng.choice([1, 1, 1, 3, 12])]
        token = [rng.choice(_EDGE_CASE_TOKENS)]
        choices = [
            token,
            token,
            token + span,
            [],
            span * rng.choice([2, 500]),
            rng.sample(tokens, 1 if tokens else 0),
        ]
        tokens[start : start + len(span)] = rng.choice(choices)
    return b"".join(tokens)
