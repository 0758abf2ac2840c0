"""Options that several commands share."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from cascado.cli.console import print_lines

PATH = click.Path(path_type=Path, readable=False)
_HEIGHT = click.FloatRange(min=0, min_open=True)

threads = click.option(
    "--threads",
    type=click.IntRange(1, 2**16),
    help="The maximum number of threads.  [default: one per core]",
)
label = click.option(
    "--label", "labels", multiple=True, help="A class to use. May be repeated.  [default: all]"
)
split = click.option(
    "--split", metavar="NAME", help="The split to use, such as test, if the data has several."
)
min_size = click.option(
    "--min-size", type=_HEIGHT, help="The minimum object height in pixels.  [default: the model's]"
)
max_size = click.option("--max-size", type=_HEIGHT, help="The maximum object height in pixels.")


def check_repeated_options(command: click.Command, strict: bool = True) -> click.Command:
    """Make `command` reject a repeated single-valued option or, unless `strict`, warn of it.

    click keeps the last value silently, and only its parser sees the others.
    """
    make_parser = command.make_parser

    def make_checking_parser(ctx: click.Context) -> Any:
        parser: Any = make_parser(ctx)
        parse_args = parser.parse_args

        def parse_and_check(args: list[str]) -> Any:
            values, remaining_args, parameters = parse_args(args)
            for option, count in Counter(parameters).items():
                if count > 1 and not (option.multiple or option.is_flag or ctx.resilient_parsing):
                    name = max(option.opts, key=len)
                    message = f"{name} takes one value, but is given {count} times"
                    if strict:
                        raise click.UsageError(f"{message}.", ctx)
                    print_lines(f"Note: {message}; the last one is used.", err=True)
            return values, remaining_args, parameters

        parser.parse_args = parse_and_check
        return parser

    command.make_parser = make_checking_parser  # type: ignore[method-assign]
    return command
