"""Write api.md and commands.md from the signatures, docstrings and help texts.

python docs/make_reference.py
"""

import ast
import inspect
import re
from annotationlib import Format
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

import cascado
from cascado.classifiers.base import EnsembleClassifier
from cascado.cli import main

NOTICE = "<!-- Written by `python docs/make_reference.py`. Edit the source, and run that. -->"

# Each section's title, the pages that explain it, and the modules that export its names.
SECTIONS = (
    ("Detecting", "[Detecting](detecting.md)", ("", ".drawing")),
    ("Data sets", "[Data sets](datasets.md)", (".datasets",)),
    ("Training", "[Training](training.md)", (".training",)),
    ("Classifiers", "[Classifiers](classifiers.md)", (".classifiers",)),
    ("Metrics and plots", "[Evaluation](evaluation.md)", (".metrics", ".plots")),
    ("OpenCV", "[Moving from OpenCV](opencv.md)", (".opencv",)),
)
COMMAND_PAGES = {
    "train": "[Training](training.md)",
    "detect": "[Detecting](detecting.md)",
    "eval": "[Evaluation](evaluation.md)",
    "export": "[Moving from OpenCV](opencv.md#training-for-opencv)",
    "traincascade": "[Moving from OpenCV](opencv.md#the-two-training-programs)",
    "createsamples": "[Moving from OpenCV](opencv.md#the-two-training-programs)",
}


def one_line(text: str) -> str:
    return " ".join(text.split())


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    lines = [" | ".join(one_line(cell).replace("|", r"\|") for cell in row) for row in rows]
    if lines:
        top = [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]
        yield "\n".join([*top, *(f"| {line} |" for line in lines)])


def exports(module_name: str) -> dict[str, Any]:
    """A module's `__all__`, or else the public functions that it defines."""
    module = import_module(f"cascado{module_name}")
    names = getattr(module, "__all__", None) or [
        name
        for name, value in inspect.getmembers(module, inspect.isfunction)
        if value.__module__ == module.__name__ and not name.startswith("_")
    ]
    return {name: getattr(module, name) for name in names}


def signature(value: Any) -> str:
    """Names and defaults. The parameters that all classifiers share become three dots."""
    bases = value.__mro__[1:] if inspect.isclass(value) else ()
    if Exception in bases:
        return f"({bases[0].__name__})"
    shared = inspect.signature(EnsembleClassifier).parameters if EnsembleClassifier in bases else {}
    # Evaluating annotations would fail on names that are imported only for type checking.
    unevaluated = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in unevaluated.parameters.items()
        if name not in ("self", *shared)
    ]
    text = str(inspect.Signature(parameters)).replace("<factory>", "...").replace("'", '"')
    return re.sub(r"\((\*)?", r"(...", text, count=1) if shared else text


def docstring(value: Any) -> Iterator[str]:
    """The paragraphs as they are, and a table for each numpydoc section."""
    text = inspect.cleandoc(value.__doc__ or "")
    prose, *sections = re.split(r"\n\n(\w+)s\n-+\n", text)
    if prose:
        yield prose
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.findall(r"^(\S.*)\n((?: +.*\n?)+)", body, re.MULTILINE)
        rows = [(f"`{names.replace(', ', '`, `')}`", meaning) for names, meaning in entries]
        yield from table((heading, "Meaning"), rows)


def documented_fields(kind: type) -> Iterator[tuple[str, str]]:
    """Python drops the strings that follow a class's fields, so they come from its source."""
    if issubclass(kind, Exception):
        return
    definition: Any = ast.parse(inspect.getsource(kind)).body[0]
    for statement, following in pairwise(definition.body):
        match statement, following:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield name, text


def members(name: str, kind: type) -> Iterator[str]:
    """The documented ones. A method with a section in its docstring gets an entry of its own."""
    rows, entries = [(f"`{field}`", text) for field, text in documented_fields(kind)], []
    for member, definition in vars(kind).items():
        value = getattr(kind, member) if not member.startswith(("_", "set_")) else None
        if isinstance(definition, property) and value and value.__doc__:
            rows.append((f"`{member}`", value.__doc__))
        elif inspect.isroutine(value) and value.__doc__:
            if len(list(docstring(value))) > 1:
                entries.append((f"{name.rpartition('.')[2]}.{member}", value))
            else:
                owner = f"{kind.__name__}." if isinstance(definition, classmethod) else ""
                rows.append((f"`{owner}{member}{signature(value)}`", value.__doc__))
    yield from table(("Member", "Meaning"), rows)
    for title, value in entries:
        yield from entry(title, value)


def entry(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    # The constructor of a detector takes a private type.
    if value is not cascado.Detector:
        yield f"`{name.rpartition('.')[2]}{signature(value)}`"
    yield from docstring(value)
    if inspect.isclass(value):
        yield from members(name, value)


def section(named: dict[str, Any]) -> Iterator[str]:
    """One table of the names that need no table of their own, and then the others."""
    functions_first = sorted(named, key=lambda name: inspect.isclass(named[name]))
    entries = {name: list(entry(name, named[name])) for name in functions_first}
    brief = [name for name in entries if not any(b.startswith("|") for b in entries[name])]
    rows = [(f"`{name}{signature(named[name])}`", named[name].__doc__) for name in brief]
    yield from table(("Name", "Meaning"), rows)
    for name, blocks in entries.items():
        yield from blocks if name not in brief else ()


def api_blocks() -> Iterator[str]:
    yield from (NOTICE, "# API reference")
    titles = [title for title, _, _ in SECTIONS] + ["Learners"]
    yield " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles)
    elsewhere = {name for _, _, modules in SECTIONS[1:] for m in modules for name in exports(m)}
    for title, pages, modules in SECTIONS:
        yield from (f"## {title}", f"See also {pages}.")
        named = {
            f"cascado{'' if name in cascado.__all__ else module}.{name}": value
            for module in modules
            for name, value in exports(module).items()
            if module or name not in elsewhere
        }
        if constants := [name for name, value in named.items() if not callable(value)]:
            yield f"Constants: `{'`, `'.join(constants)}`."
        if ".classifiers" in modules:
            named["EnsembleClassifier"] = EnsembleClassifier
        yield from section({name: value for name, value in named.items() if callable(value)})
    yield from ("## Learners", *docstring(cascado.learners))
    yield "`help(cascado.learners.NAME)` has the parameters and methods of each."
    summaries = [
        (f"`{name}`", next(docstring(value)).split("\n\n")[0])
        for name, value in exports(".learners").items()
    ]
    yield from table(("Name", "Meaning"), summaries)


def option_row(option: click.Option, context: click.Context) -> tuple[str, str, str]:
    usage = ", ".join([*option.opts, *option.secondary_opts])
    if not option.is_flag:
        usage += " " + option.make_metavar(context).removesuffix(" RANGE").strip("[]")
    meaning, _, default = (option.help or "").partition("[default: ")
    extra = option.get_help_extra(context)
    default = "required" if option.required else extra.get("default", default.removesuffix("]"))
    return f"`{usage}`", default, meaning


def command_blocks() -> Iterator[str]:
    yield from (NOTICE, "# Command reference", *docstring(import_module("cascado.cli")))
    yield "Every command takes `--help`, which also gives the ranges of numbers."
    yield "`cascado --version` prints the version."
    for name, command in main.commands.items():
        context = click.Context(command)
        yield f"## `cascado {name}`"
        yield f"`cascado {name} {' '.join(command.collect_usage_pieces(context))}`"
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            # click keeps the lines of a paragraph that starts with a backspace.
            yield f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else paragraph
        options = [option for option in command.params if isinstance(option, click.Option)]
        rows = [option_row(option, context) for option in options if not option.hidden]
        yield from table(("Option", "Default", "Meaning"), rows)
        if name in COMMAND_PAGES:
            yield f"See also {COMMAND_PAGES[name]}."


def pages() -> dict[str, str]:
    blocks = {"api.md": api_blocks(), "commands.md": command_blocks()}
    return {name: "\n\n".join(page) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
