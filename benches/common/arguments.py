"""The command-line options that the benchmarks share."""

from argparse import ArgumentParser
from collections.abc import Iterable
from pathlib import Path


def create_parser(description: str | None, *, requires_data: bool = True) -> ArgumentParser:
    """Return a parser with `--data DIR`, which is optional unless `requires_data`."""
    parser = ArgumentParser(description=description, suggest_on_error=True)
    parser.add_argument(
        "--data",
        type=Path,
        required=requires_data,
        metavar="DIR",
        help="the data directory that docs/benchmarks.md describes",
    )
    return parser


def add_selection(
    parser: ArgumentParser, name: str, choices: Iterable[str], default: Iterable[str] = ()
) -> None:
    """Add the argument `name`, which takes several `choices`. An empty `default` means all."""
    choices = list(choices)
    default = list(default) or choices
    parser.add_argument(
        name,
        nargs="+" if name.startswith("-") else "*",
        choices=choices,
        default=default,
        help=f"default: {' '.join(default)}",
    )


def add_seed_count(parser: ArgumentParser, default: int) -> None:
    """Add `--seeds`, the number of runs with the seeds 0, 1, and so on."""
    parser.add_argument(
        "--seeds", type=int, default=default, help=f"the number of seeds; default: {default}"
    )
