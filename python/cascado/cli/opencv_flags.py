"""Commands whose flags have one dash, as OpenCV's programs do."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import click

IGNORED: dict[str, Any] = {"expose_value": False, "help": "Accepted, and without effect."}
SIDE = click.IntRange(4, 255)


def flag[F: Callable[..., Any]](
    name: str, parameter: str, value_type: Any, default: float, help_text: str
) -> Callable[[F], F]:
    """Return the decorator of a flag `name` that passes a number as `parameter`."""
    return click.option(
        name, parameter, type=value_type, default=default, show_default=True, help=help_text
    )


class FiniteFloat(click.FloatRange):
    """Rejects NaN and infinity, which a `FloatRange` accepts."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


class Count(click.IntRange):
    """Truncates a fraction as OpenCV does, since scripts compute counts such as `0.9 * n`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # "1.000" may be a thousand.
        match = re.fullmatch(r"(\d+)\.(?!\d{3}$)\d*", str(value))
        return super().convert(int(match[1]) if match else value, param, ctx)


class OneDashCommand(click.Command):
    """Accepts a flag in any letter case, without its dash, or as an unambiguous prefix.

    OpenCV's programs skip unknown words, so such spellings are common in tutorials. `aliases` maps
    further lowercase names to flags. click alone would read an unknown `-width` as `-w idth`.
    """

    def __init__(self, *args: Any, aliases: Mapping[str, str] = {}, **settings: Any) -> None:
        settings["context_settings"] = {"help_option_names": ["--help", "-help"]}
        settings["no_args_is_help"] = True
        super().__init__(*args, **settings)
        self._aliases = aliases

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Replace each spelling of a flag in `args` by its canonical name, and parse them."""
        options = {name: param for param in self.get_params(ctx) for name in param.opts}
        flags = {name.lstrip("-").lower(): name for name in options} | dict(self._aliases)
        words: list[str] = []
        for word in args:
            previous = options.get(words[-1]) if words else None
            is_value = isinstance(previous, click.Option) and not previous.is_flag
            if re.match(r"--?[A-Za-z]", word):
                words.append(_resolve_flag(word, flags, ctx))
            else:
                words.append(word if is_value else flags.get(word.lower(), word))
        return super().parse_args(ctx, words)


def _resolve_flag(word: str, flags: Mapping[str, str], ctx: click.Context) -> str:
    """Return the one of `flags`, which are keyed by lowercase name, that `word` stands for."""
    key = word.lstrip("-").lower()
    if key in flags:
        return flags[key]
    if len(completions := {flags[name] for name in flags if name.startswith(key)}) == 1:
        return completions.pop()
    import difflib

    similar = sorted(completions) or [flags[it] for it in difflib.get_close_matches(key, flags, 1)]
    hint = f" Did you mean {' or '.join(similar)}?" if similar else ""
    raise click.UsageError(f"No such flag: {word}.{hint}", ctx)
