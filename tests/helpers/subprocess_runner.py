"""Runs a function of a test module in a new process, to limit and measure its memory."""

import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc and rlimits")

_RUNNER_SCRIPT = """
import pickle, resource, runpy, sys
sys.path.insert(0, sys.argv[1])
file, name, arguments, max_bytes = pickle.load(sys.stdin.buffer)
function = runpy.run_path(file)[name]
resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
pickle.dump(function(*arguments), sys.stdout.buffer)
"""


def run_in_subprocess(function, *arguments, max_megabytes=2000):
    """Return `function(*arguments)`, run in a new interpreter with `max_megabytes` of data."""
    job = inspect.getfile(function), function.__name__, arguments, max_megabytes << 20
    process = subprocess.run(
        [sys.executable, "-W", "error", "-c", _RUNNER_SCRIPT, Path(__file__).parent],
        input=pickle.dumps(job),
        capture_output=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr.decode()
    return pickle.loads(process.stdout)


def read_resident_bytes(field="VmRSS"):
    """Return the memory `field` of /proc/self/status in bytes, by default the resident set."""
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def measure_peak_memory(function):
    """Return `function()`, and the peak increase of the resident memory in bytes."""
    Path("/proc/self/clear_refs").write_text("5")
    initial_bytes = read_resident_bytes()
    result = function()
    return result, read_resident_bytes("VmHWM") - initial_bytes
