"""Compare the CPU time of detection through the C library and through the Rust crate."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import cascado
from benches.common.arguments import create_parser
from benches.common.reporting import print_header, print_row
from benches.common.timing import MeasuredSeconds, time_interleaved
from benches.datasets.frames import load_speed_frames
from benches.suite.case import run_process
from benches.suite.detection import build_rust_timer
from cascado.detector import get_model_path

_FRAME_SIZES = ((192, 144), (640, 480))


def build_c_timer(directory: Path) -> Path:
    """Install the C library into `directory`, and return the path of a timer that links to it."""
    run_process("make", "-C", Path(__file__).parents[2], "c", f"PREFIX={directory}")
    source, program = Path(__file__).with_name("time_detect.c"), directory / "time_detect"
    paths = f"-I{directory}/include", f"-L{directory}/lib", f"-Wl,-rpath,{directory}/lib"
    run_process("cc", "-O2", source, *paths, "-lcascado", "-o", program)
    return program


def run_timer(program: object, arguments: tuple[object, ...]) -> MeasuredSeconds:
    return MeasuredSeconds(run_process(program, *arguments))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("models", nargs="*", default=["face", "person"], help="names or JSON files")
    parser.add_argument("--repetitions", type=int, default=15)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        programs = {"Rust": build_rust_timer(), "C": build_c_timer(Path(directory))}
        timers = {name: partial(run_timer, program) for name, program in programs.items()}
        frames_path = Path(directory, "frames")
        print_header("Model", "Frame", "Rust", "C", "C ÷ Rust: median, quartiles")
        for width, height in _FRAME_SIZES:
            frames = np.array(load_speed_frames(arguments.data, width, height)[::3])
            frames.tofile(frames_path)
            for model in arguments.models:
                min_size = cascado.load(model).min_size or 1
                timer_arguments = get_model_path(model), frames_path, width, height, min_size
                seconds = time_interleaved(
                    timers, [timer_arguments], repetitions=arguments.repetitions
                )
                ratios = np.percentile(seconds["C"] / seconds["Rust"], [50, 25, 75])
                print_row(
                    f"`{Path(model).stem}`",
                    f"{width} × {height}",
                    *(f"{1000 * np.median(seconds[name]) / len(frames):.2f} ms" for name in timers),
                    "{:.3f}, {:.3f} to {:.3f}".format(*ratios),
                )


if __name__ == "__main__":
    main()
