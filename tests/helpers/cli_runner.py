"""Runs the `cascado` command in the test's process."""

from click.testing import CliRunner

from cascado.cli import main


def run_cli(*arguments):
    """Return click's `Result` for `arguments`, which are converted to strings."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
