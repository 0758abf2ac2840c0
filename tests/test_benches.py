"""Smoke tests of the benchmark scripts, which need no data set."""

import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPT_MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in ROOT.glob("benches/*/*.py")
    if "def main(" in path.read_text(encoding="utf-8")
)


@pytest.mark.parametrize("module_name", SCRIPT_MODULES)
def test_benchmark_prints_help(module_name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr(sys, "argv", [module_name, "--help"])
    # runpy warns about a module that another script has already imported.
    monkeypatch.delitem(sys.modules, module_name, raising=False)
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module(module_name, run_name="__main__")
    assert "--data DIR" in capsys.readouterr().out
