"""Serializes batch results one at a time, as JSON lines, COCO results or CSV."""

import csv
import io
import json
import re
from typing import Any, Protocol

from cascado.batch.coco_ids import LabelFileIds, SequentialIds
from cascado.batch.result import BatchResult
from cascado.outputs import OutputType

# A spreadsheet evaluates a cell that starts with one of these, even if it is quoted.
_FORMULA_PREFIXES = tuple("=+-@＝＋－＠")


class ResultFormat(Protocol):
    """A text format, whose files consist of `header`, the text of each result, and `footer`."""

    header: str
    footer: str

    def format_result(self, result: BatchResult) -> str:
        """Return the records for `result`, which must have no `error`."""


class JsonLinesFormat:
    """One JSON object per image or frame."""

    header = footer = ""

    def format_result(self, result: BatchResult) -> str:
        """Return one line with the image fields and all detections of `result`."""
        record = _serialize_image(result) | {"detections": _serialize_detections(result)}
        return json.dumps(record) + "\n"


class CocoFormat:
    """A JSON array with one COCO result per detection, whose ids come from `ids`."""

    header, footer = "[", "\n]\n"

    def __init__(self, ids: SequentialIds | LabelFileIds) -> None:
        self._ids = ids
        self._separator = "\n"

    def format_result(self, result: BatchResult) -> str:
        """Return an array element for each detection of `result`, each after its separator."""
        image, image_fields, text = self._ids.resolve_image(result), _serialize_image(result), ""
        del image_fields["width"], image_fields["height"]
        for detection in _serialize_detections(result):
            edges = zip(detection["xyxy"], 2 * image.scale_xy, strict=True)
            left, top, right, bottom = (round(edge * scale, 2) for edge, scale in edges)
            record = {
                "image_id": image.id,
                "category_id": self._ids.categories[detection["label"]],
                "bbox": [left, top, round(right - left, 2), round(bottom - top, 2)],
                "score": detection["score"],
                # Sequential ids are meaningless without these fields.
                "label": detection["label"],
                **image_fields,
            }
            text += self._separator + json.dumps(record)
            self._separator = ",\n"
        return text


class CsvFormat:
    """One row per detection."""

    header, footer = "image,frame,time,width,height,label,score,left,top,right,bottom\n", ""

    def format_result(self, result: BatchResult) -> str:
        """Return a row for each detection of `result`."""
        image_cells = list(map(_serialize_image(result).get, self.header.split(",")[:5]))
        text = io.StringIO()
        # Quoting all text keeps a spreadsheet that splits at semicolons from splitting a cell.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        for detection in _serialize_detections(result):
            cells = [*image_cells, detection["label"], detection["score"], *detection["xyxy"]]
            writer.writerow(map(escape_csv_formula, cells))
        return text.getvalue()


# Label files in similar formats differ in their keys, or in the order of the keys.
_HEADER_PATTERNS = (
    r'\{"image": [^\n]*, "height": \d+, "detections": \[(\]|\{"label": [^\n]*, "score": )',
    r'\[\s*(\]\s*$|\{"image_id": [^\n]*, "score": [^,]+, "label": [^\n]*, "image": )',
    re.escape(CsvFormat.header.strip()) + r"\r?\n",
)
RESULTS_OUTPUT = OutputType.from_header(
    "a file of detection results", "|".join(_HEADER_PATTERNS).encode()
)


def escape_csv_formula(cell: object) -> object:
    """Return `cell`, prefixed with an apostrophe if a spreadsheet would evaluate it."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell


def _serialize_image(result: BatchResult) -> dict[str, Any]:
    """Return the `image`, `width` and `height` of `result`, and any `frame` and `time`."""
    assert result.size is not None
    frame_fields = {} if result.frame is None else {"frame": result.frame, "time": result.time}
    width, height = result.size
    return {"image": str(result.source), **frame_fields, "width": width, "height": height}


def _serialize_detections(result: BatchResult) -> list[dict[str, Any]]:
    """Return the `label`, `score` and `xyxy`, rounded to 0.01 pixels, of each detection."""
    detections = result.detections
    assert detections is not None
    rows = zip(detections.labels.tolist(), detections.scores, detections.xyxy.tolist(), strict=True)
    # `str` gives the shortest decimal that round-trips a float32, so distinct scores stay distinct.
    return [
        {"label": label, "score": float(str(score)), "xyxy": [round(edge, 2) for edge in xyxy]}
        for label, score, xyxy in rows
    ]
