"""`cascado createsamples` and `cascado traincascade`."""

import shutil
import struct
import tracemalloc
from contextlib import chdir
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import synthetic
from cascado.cli import main
from cascado.opencv.distortion import Distorter, DistortionParams
from cascado.opencv.traincascade import TraincascadeTrainer
from cascado.opencv.vec import read_vec

TRAIN_COMMAND = (
    "traincascade -data out/deep -vec plates.vec -bg bg.txt -w 20 -h 20 -numStages 4 -numNeg 500"
)


def run_command(command, expected_exit_code=0):
    """Run the `cascado` command line `command`, check its exit code, and return its output."""
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result.output


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """A directory with images, `info.dat`, `bg.txt`, `plate.png` and `plates.vec`."""
    directory, rng = tmp_path_factory.mktemp("project"), np.random.default_rng(0)
    (directory / "my images").mkdir()
    info, backgrounds = [], []
    for index in range(40):
        pixels, boxes = synthetic.make_image(rng)
        Image.fromarray(pixels).save(directory / f"my images/{index}.png")
        xywh_text = " ".join(f"{x:g} {y:g} {r - x:g} {b - y:g}" for x, y, r, b in boxes)
        info.append(f"my images/{index}.png 2 {xywh_text}\n")
        Image.fromarray(synthetic.make_image(rng, object_count=0)[0]).save(
            directory / f"my images/b{index}.png"
        )
        backgrounds.append(f"my images/b{index}.png\n")
    (directory / "info.dat").write_text("".join(info))
    (directory / "bg.txt").write_text("".join(backgrounds))
    synthetic.draw_plate(90, rng).crop((0, 15, 90, 75)).save(directory / "plate.png")
    with chdir(directory):
        run_command("createsamples -info info.dat -vec plates.vec -w 20 -h 20")
    return directory


@pytest.fixture(autouse=True)
def _working_directory(template_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "project"))


@pytest.mark.parametrize(
    ("size", "method"), [((20, 13), cv2.INTER_AREA), ((90, 20), cv2.INTER_LINEAR_EXACT)]
)
def test_createsamples_writes_crops_in_opencv_format(size, method):
    output = run_command(
        f"createsamples -info info.dat -vec a.vec -w {size[0]} -h {size[1]} -num 3"
    )
    assert "more boxes than -num 3" in output
    contents, area = Path("a.vec").read_bytes(), size[0] * size[1]
    assert struct.unpack_from("<iihh", contents) == (3, area, 0, 0)
    assert len(contents) == 12 + 3 * (1 + 2 * area)
    x, y, width, height = map(int, Path("info.dat").read_text().split()[3:7])
    crop = cv2.imread("my images/0.png", 0)[y : y + height, x : x + width]
    first = np.frombuffer(contents, "<i2", area, 13).reshape(size[::-1])
    assert np.abs(first - cv2.resize(crop, size, interpolation=method)).max() <= 1


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").replace("/", "\\"),
        lambda text: "# images\n" + text.replace(".png ", ".png\t").replace("\n", "  \n"),
        lambda text: text.replace(".png ", ".png\n").replace(
            "my images", f"{Path.cwd()}/my images"
        ),
    ],
)
def test_commands_accept_list_variants(transform):
    run_command(TRAIN_COMMAND)
    expected = [Path(name).read_bytes() for name in ("plates.vec", "out/deep/cascade.xml")]
    for name in ("info.dat", "bg.txt"):
        Path(name).write_bytes(transform(Path(name).read_text()).encode())
    run_command("createsamples -info info.dat -vec plates.vec -w 20 -h 20")
    run_command(TRAIN_COMMAND)
    assert [Path(name).read_bytes() for name in ("plates.vec", "out/deep/cascade.xml")] == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plate.png 2 0 0 9 9", "the count is 2, so 8 numbers must follow, not 4"),
        ("plate.png 0 0 9 9", "the count is 0"),
        ("plate.png 1 85 0 9 9", "the box 85 0 9 9 is empty or not inside plate.png"),
        ("plate.png 1 0 0 9.5 9", "'9.5' is not an integer"),
        ("plate.png", "expected a path, a count"),
        ("missing.png 1 0 0 9 9", "there is no file missing.png"),
        ("bg.txt 1 0 0 9 9", "bg.txt: not an image"),
    ],
)
def test_createsamples_keeps_output_when_info_line_is_invalid(line, message):
    Path("info.dat").write_text(f"plate.png 1 0 0 9 9\n\n{line}\nplate.png 1 0 0 9 9\n")
    expected = Path("plates.vec").read_bytes()
    assert f"info.dat: line 3: {message}" in run_command(
        "createsamples -info info.dat -vec plates.vec", 1
    )
    assert Path("plates.vec").read_bytes() == expected


def test_createsamples_applies_only_requested_distortions():
    base_flags = "-img plate.png -vec a.vec -w 30 -h 20 -num 8 -bgthresh 0 -maxidev 0 "
    base_flags += "-maxxangle 0 -maxyangle 0 -maxzangle 0"
    expected = cv2.resize(cv2.imread("plate.png", 0), (30, 20), interpolation=cv2.INTER_AREA)

    def compute_errors(flags):
        run_command(f"createsamples {base_flags} {flags}")
        return np.abs(read_vec(Path("a.vec"), 30, 20) - expected.astype(int)).mean(axis=(1, 2))

    assert compute_errors("-bg bg.txt").max() < 4
    for flags in ("-inv", "-maxzangle 1", "-maxxangle 1", "-maxyangle 1", "-maxidev 90"):
        assert compute_errors(flags).mean() > 10
    assert compute_errors("-randinv").min() < 4 < compute_errors("-randinv").max()
    assert compute_errors("-bgthresh 90 -bg bg.txt").mean() > 10
    assert (compute_errors("-maxzangle 1") != compute_errors("-maxzangle 1 -rngseed 1")).all()


def test_createsamples_lists_true_boxes_of_test_images():
    flags = "-w 30 -h 20 -bgthresh 0 -maxidev 0 -maxxangle 0 -maxyangle 0 -maxzangle 0"
    run_command(f"createsamples -img plate.png -bg bg.txt -info test/list.dat -num 5 {flags}")
    run_command("createsamples -info test/list.dat -vec a.vec -w 30 -h 20 -show")
    expected = cv2.resize(cv2.imread("plate.png", 0), (30, 20), interpolation=cv2.INTER_AREA)
    samples = read_vec(Path("a.vec"), 30, 20)
    assert len(samples) == 5
    assert np.abs(samples - expected.astype(int)).mean() < 10


def test_distorter_renders_large_object_in_bounded_memory():
    distorter = Distorter(Path("plate.png"), DistortionParams(0, 0, False, False, 0, 0, 0, 0, 0))
    tracemalloc.start()
    try:
        (actual,) = distorter.create_samples(1, (1500, 1000), [])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak_bytes < 30e6
    expected = cv2.resize(cv2.imread("plate.png", 0), (1500, 1000)).astype(int)
    assert np.abs(actual - expected).mean() < 2


@pytest.mark.parametrize("extension", [".jpg", ".png"])
@pytest.mark.parametrize("length", [4, 40])
def test_createsamples_rejects_damaged_header_when_list_is_read(extension, length):
    contents = cv2.imencode(extension, cv2.imread("plate.png"))[1].tobytes()
    Path("valid").write_bytes(contents)
    Path("damaged").write_bytes(contents[:length] + b"\0\0\0")
    Path("bad.txt").write_text("valid\ndamaged\n" + "valid\n" * 20)
    output = run_command("createsamples -img plate.png -bg bad.txt -vec a.vec -num 1", 1)
    assert "bad.txt: line 2: damaged: " in output


def test_createsamples_draws_contact_sheet_of_vec_file():
    assert "holds 80 samples" in run_command("createsamples -vec plates.vec -w 20 -h 20")
    with Image.open("plates.vec.png") as sheet:
        assert sheet.size == (4 * 20 * 22, 4 * 4 * 22)


@pytest.mark.parametrize(
    "flags", ["-img plate.png", "-info info.dat", "-vec plates.vec -bg bg.txt"]
)
def test_createsamples_rejects_flags_without_mode(flags):
    assert "Expected -info -vec" in run_command(f"createsamples {flags}", 2)


def test_createsamples_replaces_only_generated_lists():
    expected, command = (
        Path("info.dat").read_text(),
        "createsamples -img plate.png -bg bg.txt -num 2",
    )
    run_command(f"{command} -info test.dat")
    run_command(f"{command} -info test.dat")
    assert "info.dat: exists and is not a list" in run_command(
        f"{command} -info info.dat", expected_exit_code=1
    )
    assert Path("info.dat").read_text() == expected


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-featureType LBP -numThreads 1 -precalcValBufSize 4096 -precalcIdxBufSize 4096",
        "-mode ALL -bt RAB -maxDepth 2 -weightTrimRate 0.9 -stageType BOOST",
        "-bt DAB -baseFormatSave -minHitRate 1 -acceptanceRatioBreakValue -1",
        "-bt LB -featureType lbp -numPos 70",
    ],
)
def test_traincascade_output_detects_objects_in_cv2(flags):
    output = run_command(f"{TRAIN_COMMAND} {flags}")
    assert ("fewer than -numPos" in output) == ("-numPos" not in flags)
    classifier = cv2.CascadeClassifier("out/deep/cascade.xml")
    samples = read_vec(Path("plates.vec"), 20, 20)
    assert np.mean([len(classifier.detectMultiScale(sample, 1.1, 0)) for sample in samples]) > 0.9
    background = synthetic.make_image(np.random.default_rng(9), object_count=0)[0]
    assert len(classifier.detectMultiScale(background, 1.1, 0)) < 1000  # Of 45,000 windows.


def test_traincascade_keeps_earlier_cascade_when_rerun():
    run_command(TRAIN_COMMAND)
    first = Path("out/deep/cascade.xml").read_text()
    Path("out/deep/params.xml").write_text("<opencv_storage/>")
    assert "params.xml is not read" in run_command(f"{TRAIN_COMMAND} -featureType LBP")
    assert "LBP" in Path("out/deep/cascade.xml").read_text()
    assert Path("out/deep/cascade.1.xml").read_text() == first


def test_traincascade_gives_same_cascade_at_any_thread_count():
    run_command(f"{TRAIN_COMMAND} -numThreads 1")
    run_command(f"{TRAIN_COMMAND} -numThreads 2")
    assert [path.name for path in Path("out/deep").iterdir()] == ["cascade.xml"]


def test_traincascade_reports_exhausted_backgrounds():
    Path("bg.txt").write_text("my images/b0.png\n" * 50)
    output = run_command(f"{TRAIN_COMMAND} -numStages 30")
    assert "backgrounds are too few: they were reused" in output
    assert "the backgrounds ran out" in output


def test_traincascade_stops_at_acceptance_ratio():
    assert "meets -acceptanceRatioBreakValue" in run_command(
        f"{TRAIN_COMMAND} -acceptanceRatioBreakValue 0.6"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-numPoss 10", "No such flag: -numPoss. Did you mean -numPos?"),
        ("-precalc 10", "Did you mean -precalcIdxBufSize or -precalcValBufSize?"),
        ("-numPos 1.000", "-numPos"),
        ("-width 20", "No such flag: -width"),
        ("-w 24 -h 24", "have 400 pixels, such as -w 20 -h 20"),
        ("-vec missing.vec", "missing.vec: No such file"),
        ("-vec bg.txt", "bg.txt: not a .vec file"),
        ("-vec cut.vec", "cut.vec: is truncated in sample 2"),
        ("-bg missing.txt", "missing.txt: No such file"),
        ("-bg typo.txt", "typo.txt: line 41: there is no file b9.png"),
        ("-featureType HOG", "use HAAR or LBP"),
        ("-featureType LBP -baseFormatSave", "no LBP"),
        ("-minHitRate nan", "-minHitRate"),
        ("-maxDepth 9", "-maxDepth"),
    ],
)
def test_traincascade_rejects_invalid_flags_before_training(flags, message):
    Path("cut.vec").write_bytes(Path("plates.vec").read_bytes()[:1000])
    Path("typo.txt").write_text(Path("bg.txt").read_text() + "b9.png\n")
    result = CliRunner().invoke(main, f"{TRAIN_COMMAND} {flags}", catch_exceptions=False)
    assert result.exit_code != 0
    assert message in result.output
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("size", "wrong_size"),
    [
        ((40, 20), (20, 40)),
        ((20, 40), (40, 20)),
        ((24, 18), (18, 24)),
        ((36, 16), (24, 24)),
        ((24, 24), (32, 18)),
    ],
)
def test_read_vec_rejects_wrong_size_with_equal_area(size, wrong_size):
    run_command(f"createsamples -info info.dat -vec a.vec -w {size[0]} -h {size[1]}")
    assert read_vec(Path("a.vec"), *size).shape == (80, *size[::-1])
    with pytest.raises(ValueError, match=f"are {size[0]} wide and {size[1]} tall"):
        read_vec(Path("a.vec"), *wrong_size)


def read_all_files():
    """Return the content of each file under the working directory, by path."""
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("createsamples -img plate.png -bg bg.txt -info bg.txt", "overwrite the input"),
        ("createsamples -info info.dat -vec 'my images/0.png'", "overwrite the input"),
        ("createsamples -info info.dat -vec plate.png", "is not a .vec file"),
        ("createsamples -info info.dat -vec notes.vec", "is not a .vec file"),
        ("createsamples -img plates.vec.png -vec plates.vec -show", "overwrite the input"),
        ("createsamples -info info.dat -vec plates.vec -show", "is not a drawing"),
        ("createsamples -vec plates.vec -w 20 -h 20", "is not a drawing"),
        (f"{TRAIN_COMMAND} -data .", "cascade.xml: exists and is not a model"),
    ],
)
def test_command_keeps_inputs_and_files_of_other_types(command, message):
    shutil.copy("plate.png", "plates.vec.png")
    Path("notes.vec").write_text("2 3\nword 0.1 0.2 0.3\n")
    Path("cascade.xml").write_text("<annotation/>")
    expected = read_all_files()
    assert message in run_command(command, 1)
    assert read_all_files() == expected


@pytest.mark.parametrize(
    "flags",
    [
        "-maxyangle 0.5 -maxzangle 0.2 -num 3 -pngoutput",
        "-pngoutput info -maxyangle -0.5 -maxzangle -0.2 -num 3",
        "-pngoutput -maxyangle 0.5 maxzangle 0.2 -num 3.0",
        "-pngout num -maxYAngle 0.5 --maxzangle 0.2 -n 3",
    ],
)
def test_createsamples_accepts_tutorial_spellings(flags):
    command = "createsamples -img plate.png -bg bg.txt -info info/info.lst"
    run_command(f"{command} -maxyangle 0.5 -maxzangle 0.2 -num 3")
    expected = read_all_files()
    shutil.rmtree("info")
    run_command(f"{command} {flags}")
    assert read_all_files() == expected


def test_traincascade_accepts_tutorial_spellings():
    command = "traincascade -vec plates.vec -bg bg.txt -w 20 -h 20"
    run_command(f"{command} -data a -numPos 60 -numNeg 300 -numStages 2 -maxFalseAlarmRate 0.2")
    run_command(
        f"{command} -data data -npos 60 -numneg 300.5 -nstages 2 -maxFalseAlarm 0.2 -nonsym -mem 9"
    )
    assert Path("data/cascade.xml").read_text() == Path("a/cascade.xml").read_text()


@pytest.mark.parametrize(
    ("box", "clipped_box"), [("-2 -1 30 30", "0 0 28 29"), ("61 33 30 30", "61 33 29 27")]
)
def test_createsamples_clips_box_when_slightly_outside_image(box, clipped_box):
    Path("info.dat").write_text(f"plate.png 2 {box} {clipped_box}\n")
    assert run_command("createsamples -info info.dat -vec a.vec").count("line 1: the box") == 1
    actual, expected = np.frombuffer(Path("a.vec").read_bytes()[12:], np.uint8).reshape(2, -1)
    np.testing.assert_array_equal(actual, expected)


def test_createsamples_resolves_each_background_beside_its_list():
    Image.new("L", (99, 99), 7).save("my images/plate.png")
    Path("my images/bg.txt").write_text("plate.png\n" * 3)
    run_command("createsamples -img plate.png -bg 'my images/bg.txt' -info out/a.dat")
    assert [cv2.imread(str(path), 0)[0, 0] for path in Path("out").glob("*.jpg")] == [7] * 3


def test_traincascade_saves_finished_stages_when_interrupted(monkeypatch):
    fit_stage, calls = TraincascadeTrainer._fit_stage, iter([False, False, True])

    def fit_or_interrupt(*arguments):
        if next(calls):
            raise KeyboardInterrupt
        return fit_stage(*arguments)

    monkeypatch.setattr(TraincascadeTrainer, "_fit_stage", fit_or_interrupt)
    run_command(TRAIN_COMMAND, 130)
    assert Path("out/deep/unfinished.xml").read_text().count("<stageThreshold>") == 2
