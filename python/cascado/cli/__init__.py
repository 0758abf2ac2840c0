"""The `cascado` command. Results go to standard output; progress and errors to standard error."""

import io
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import click

from cascado import __version__
from cascado.cli.console import escape_control_characters, format_error, print_lines
from cascado.cli.interrupts import handle_interrupts
from cascado.cli.options import check_repeated_options

_INTERRUPTED_EXIT_CODE = 130
# These use the last value of a repeated flag, as OpenCV's programs do; scripts rely on that.
_OPENCV_COMMANDS = "traincascade", "createsamples"
_COMMANDS = "demo", "train", "detect", "eval", "inspect", "export", "label", "calibrate"


@cache
def _load_command(name: str) -> click.Command:
    """Import the command `name`, which is the function that its module is named after."""
    module_name = "evaluate" if name == "eval" else name
    command = getattr(import_module(f"cascado.cli.{module_name}"), module_name)
    return check_repeated_options(command, strict=name not in _OPENCV_COMMANDS)


class _LazyCommands(Mapping[str, click.Command]):
    """The commands by name. Each is imported on first use, so none delays the start of another."""

    _names = *_COMMANDS, *_OPENCV_COMMANDS

    def __getitem__(self, name: str) -> click.Command:
        if name not in self._names:
            raise KeyError(name)
        return _load_command(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _CommandGroup(click.Group):
    """Reports a user's error as one escaped line, not as a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with handle_interrupts():
                return super().invoke(ctx)
        except BrokenPipeError, click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            message = escape_control_characters(error.format_message())
            raise click.UsageError(message, error.ctx) from error
        except (OSError, ValueError, click.ClickException) as error:
            raise click.ClickException(escape_control_characters(format_error(error))) from error
        except KeyboardInterrupt:
            print_lines("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED_EXIT_CODE)


@click.group(
    cls=_CommandGroup,
    commands=_LazyCommands(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="cascado")
def main() -> None:
    """Train cascade object detectors, and run them."""
    # Windows encodes redirected output in a code page, which may lack some characters.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
