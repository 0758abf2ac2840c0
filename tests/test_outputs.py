import ast
import os
import re
import stat
from pathlib import Path

import pytest

import cascado
from cascado.outputs import OutputManager, OutputType

NOTE_OUTPUT = OutputType.from_header("a note", rb"note")

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, links and pipes")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reserve_note(path, input_paths=()):
    """Reserve `path` as a `NOTE_OUTPUT`, in a run that reads `input_paths`."""
    return OutputManager(input_paths).reserve_output(path, NOTE_OUTPUT)


@posix_only
@pytest.mark.parametrize("name", ["a", "directory/../a", "symbolic", "hard", "absent/../a"])
def test_reserve_output_rejects_input_under_any_name(name):
    Path("a").write_text("note")
    Path("directory").mkdir()
    Path("symbolic").symlink_to("a")
    Path("hard").hardlink_to("a")
    with pytest.raises(ValueError, match="would overwrite the input a"):
        reserve_note(name, ["absent", "a"])


@pytest.mark.parametrize("names", [("a", "a"), ("a", "b/../A"), ("a", "a/b/c"), ("a/b/c", "a")])
def test_reserve_output_rejects_other_output(names):
    outputs = OutputManager()
    outputs.reserve_output(names[0], NOTE_OUTPUT)
    with pytest.raises(ValueError, match="another output"):
        outputs.reserve_output(names[1], NOTE_OUTPUT)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("name", "message"),
    [("file", "is not a note"), ("directory", "is a directory"), ("file/a", "file/a")],
)
def test_reserve_output_rejects_unusable_path(name, message):
    Path("file").write_text("other")
    Path("directory").mkdir()
    with pytest.raises((ValueError, OSError), match=message):
        reserve_note(name)


def test_reserve_output_skips_inputs_when_output_is_new():
    input_paths = iter(["a", "b"])
    reserve_note("new/note", input_paths).write_bytes(b"note")
    assert list(input_paths) == ["a", "b"]


@pytest.mark.parametrize("content", ["", "note 1"])
def test_write_bytes_replaces_empty_file_or_own_type(content):
    Path("a").write_text(content)
    reserve_note("a").write_bytes(b"note 2")
    assert [path.read_text() for path in Path().iterdir()] == ["note 2"]


def test_output_file_keeps_file_created_after_reservation():
    output_file = reserve_note("a")
    Path("a").write_text("other")
    for modify_file in (output_file.remove, lambda: output_file.write_bytes(b"note")):
        with pytest.raises(ValueError, match="is not a note"):
            modify_file()
    assert [path.read_text() for path in Path().iterdir()] == ["other"]


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_open_atomic_keeps_mode_and_link(mode):
    Path("a").touch()
    Path("a").chmod(mode)
    Path("link").symlink_to("a")
    with reserve_note("link").open_atomic() as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
        file.write(b"note")
    assert Path("link").is_symlink()
    assert (Path("a").read_text(), stat.S_IMODE(Path("a").stat().st_mode)) == ("note", mode)


@posix_only
def test_write_bytes_writes_through_pipe():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        reserve_note("pipe").write_bytes(b"note")
        assert reader.read() == b"note"


@pytest.mark.parametrize("name", ["a.png", "a.json", "a.xml"])
def test_detector_save_rejects_file_of_other_type(name):
    Path(name).write_text("<annotation/>")
    with pytest.raises(ValueError, match=f"{name}: exists and is not a model"):
        cascado.load("face").save(name)
    assert Path(name).read_text() == "<annotation/>"


WRITE_CALL = re.compile(
    r"\.(write_text|touch|unlink|rename|rmdir|mkdir|makedirs|rmtree|tofile|copy_into|move)$"
    r"|^(shutil|tempfile)\.|^os\.(remove|replace)$"
)
# These take a path or a stream, and `write_bytes` is also a method of `OutputFile`.
SAVE_CALL = re.compile(r"\.(save|savez|savez_compressed|savefig)$")


def find_write_calls(source):
    """Yield the text of each call in the Python `source` that appears to modify a file."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call):
            function = ast.unparse(node.func)
            arguments = [ast.unparse(argument) for argument in (*node.args, *node.keywords)]
            has_write_mode = any(
                re.fullmatch(r"(mode=)?'([wax]|r.?\+).?'", text) for text in arguments
            )
            first_argument = "".join(arguments[:1])
            if (
                WRITE_CALL.search(function)
                or (re.search(r"(?<!av\.)\bopen$", function) and has_write_mode)
                or (SAVE_CALL.search(function) and re.search(r"(?i)path| / |^f?'", first_argument))
                or re.search(r"(?i)(path|\))\.write_bytes$", function.replace("OUTPUT)", ""))
            ):
                yield ast.unparse(node)


@pytest.mark.parametrize(
    "source", ["open(p, 'w')", "p.open(mode='ab')", "path.write_bytes(b)", "image.save(d / 'a')"]
)
def test_find_write_calls_detects_write(source):
    assert list(find_write_calls(source)) == [source]


def test_only_outputs_module_writes_files():
    package = Path(cascado.__file__).parent
    actual = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if any(find_write_calls(path.read_text(encoding="utf-8")))
    }
    assert actual == {"outputs.py"}
