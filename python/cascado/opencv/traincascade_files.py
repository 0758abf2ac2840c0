"""The files that `opencv_traincascade` reads and writes."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

from cascado.datasets import Photo
from cascado.detector import MODEL_OUTPUT
from cascado.opencv.lists import read_image_list
from cascado.opencv.traincascade import TraincascadeParams, TraincascadeTrainer
from cascado.opencv.vec import read_vec
from cascado.outputs import OutputFile, OutputManager


def run_traincascade(params: TraincascadeParams, log: Callable[[str], None]) -> None:
    """Train a cascade, and write it to `cascade.xml` in `params.output_directory`.

    After an interrupt or an error, the finished stages are written to `unfinished.xml`.
    """
    directory, bg_path = params.output_directory, params.bg_path
    samples = read_vec(params.vec_path, params.width, params.height)
    background_paths = dict.fromkeys(read_image_list(bg_path, [Path(), bg_path.parent]))
    outputs = OutputManager([params.vec_path, bg_path, *background_paths])
    cascade_file = outputs.reserve_output(directory / "cascade.xml", MODEL_OUTPUT)
    unfinished_file = outputs.reserve_output(directory / "unfinished.xml", MODEL_OUTPUT)
    if (params_path := directory / "params.xml").exists():
        log(f"Restarting with these flags: {params_path} is not read.")

    trainer = TraincascadeTrainer(samples, list(map(Photo, background_paths)), params, log)
    try:
        trainer.train_stages()
    except KeyboardInterrupt, OSError, ValueError:
        if trainer.stages:
            _write_cascade(outputs, unfinished_file, trainer.encode_xml(), log)
        raise
    _write_cascade(outputs, cascade_file, trainer.encode_xml(), log)


def _write_cascade(
    outputs: OutputManager, output_file: OutputFile, xml: bytes, log: Callable[[str], None]
) -> None:
    """Write `xml` to `output_file`, after a numbered backup of an earlier cascade that differs."""
    path = output_file.path
    if path.is_file() and (earlier_xml := path.read_bytes()) != xml:
        candidates = (path.with_suffix(f".{number}.xml") for number in count(1))
        backup_path = next(it for it in candidates if not it.exists(follow_symlinks=False))
        outputs.reserve_output(backup_path, MODEL_OUTPUT).write_bytes(earlier_xml)
        log(f"The earlier cascade is kept as {backup_path}")
    output_file.write_bytes(xml)
    log(f"Wrote {path}")
