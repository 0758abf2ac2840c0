"""Tells PyInstaller about the bundled models and the modules that `cascado` imports lazily."""

from importlib.resources import files

from cascado import _SUBMODULES

datas = [(str(files("cascado") / "models"), "cascado/models")]
hiddenimports = [f"cascado.{name}" for name in _SUBMODULES]
