"""Writes the initial corpus of the two Rust fuzz targets."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
import cascado
import seed_files

_LENGTH_KEYS = {
    "window",
    "object_xyxy",
    "x",
    "y",
    "cell_width",
    "cell_height",
    "block",
    "lbp",
    "parts",
}


def scale_lengths(node: Any, factor: int, is_length: bool = False) -> Any:
    """Return the model JSON `node` with the values below `_LENGTH_KEYS` multiplied by `factor`."""
    if isinstance(node, dict):
        return {
            key: scale_lengths(value, factor, is_length or key in _LENGTH_KEYS)
            for key, value in node.items()
        }
    if isinstance(node, list):
        return [scale_lengths(value, factor, is_length) for value in node]
    return node * factor if is_length else node


def write_largest_model(model: Path, target: Path) -> None:
    """Write `model` to `target`, scaled by the largest factor that still loads.

    Large features have their own code paths, which mutations of single numbers do not reach.
    """
    for factor in range(32, 0, -1):
        target.write_text(json.dumps(scale_lengths(json.loads(model.read_text()), factor)))
        with suppress(cascado.ModelError):
            return cascado.load(target).save(target)


def main(corpus: str) -> None:
    """Write each model seed, and an enlarged copy, below the directory `corpus`."""
    models, cascades = Path(corpus, "model_json"), Path(corpus, "cascade_xml")
    for directory in (models, cascades):
        directory.mkdir(parents=True, exist_ok=True)
    for name, seed in seed_files.MODEL_SEEDS.items():
        is_cascade = seed.name.endswith(".xml")
        (file := (cascades if is_cascade else models) / name).write_bytes(seed.contents)
        if is_cascade:
            cascado.load(file).save(models / name)
        write_largest_model(models / name, large_model := models / f"{name}-large")
        if is_cascade:
            cascado.load(large_model).save(cascades / f"{large_model.name}.xml")


if __name__ == "__main__":
    main(*sys.argv[1:])
