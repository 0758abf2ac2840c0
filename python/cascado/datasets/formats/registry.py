"""The list of label formats. A new format needs its module and one entry here."""

from cascado.datasets.formats import (
    bbgt,
    coco,
    csv_boxes,
    dlib,
    fddb,
    mot,
    opencv_lists,
    pascal,
    voc,
    yolo,
)

# In order of precedence, for a directory that has labels in several formats. `crops` has no label
# files, and is the fallback if none of these is found.
FORMATS = tuple(
    module.FORMAT
    for module in (coco, voc, dlib, pascal, mot, bbgt, yolo, csv_boxes, fddb, opencv_lists)
)
