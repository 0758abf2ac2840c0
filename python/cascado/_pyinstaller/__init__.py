"""PyInstaller's `hook-dirs` entry point."""

from pathlib import Path


def get_hook_directories() -> list[str]:
    """Return the directory that contains `hook-cascado.py`."""
    return [str(Path(__file__).parent)]
