"""Time each feature through each interface, at three input sizes, against its baseline."""

import compileall
import tempfile
from pathlib import Path

import cascado
from benches.common.arguments import add_selection, create_parser
from benches.common.reporting import print_header
from benches.suite import detection, evaluation, training
from benches.suite.case import SuiteContext

CASE_GENERATORS = {
    "frames": detection.generate_frame_cases,
    "cold-start": detection.generate_cold_start_cases,
    "batch": detection.generate_batch_cases,
    "video": detection.generate_video_cases,
    "cascade-files": detection.generate_cascade_file_cases,
    "grouping": detection.generate_grouping_cases,
    "detectors": training.generate_detector_cases,
    "classifiers": training.generate_classifier_cases,
    "opencv-programs": training.generate_opencv_program_cases,
    "evaluation": evaluation.generate_evaluation_cases,
    "roc": evaluation.generate_roc_cases,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--programs", type=Path, help="the directory of OpenCV 3.4's programs")
    add_selection(parser, "groups", CASE_GENERATORS)
    arguments = parser.parse_args()
    # An installed package has bytecode, even where PYTHONDONTWRITEBYTECODE is set.
    compileall.compile_dir(Path(cascado.__file__).parent, quiet=1)
    print_header("Feature", "Input", "Interface", "Time", "Baseline", "Baseline time", "Speedup")
    for group in arguments.groups:
        with tempfile.TemporaryDirectory() as directory:
            context = SuiteContext(arguments.data, Path(directory), arguments.programs)
            for case in CASE_GENERATORS[group](context):
                case.run_and_print()


if __name__ == "__main__":
    main()
