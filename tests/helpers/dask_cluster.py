"""A real Dask scheduler and worker processes, on the loopback interface only.

`from dask_cluster import cluster  # noqa: F401` gives a test file the fixture.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

_LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
# With the default intervals, an idle process uses a few percent of a core.
_IDLE_SETTINGS = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


class LoopbackCluster:
    """A scheduler at `address` and its `workers`, which run in `directory` and log to it."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = []

    def start_processes(self, worker_count):
        """Start the scheduler and `worker_count` workers, and wait until all have registered."""
        scheduler_file = self.directory / "scheduler.json"
        self.scheduler = self._spawn_process(
            "scheduler", "--port", "0", "--scheduler-file", scheduler_file
        )
        self.address = self._wait_until(lambda: json.loads(scheduler_file.read_text())["address"])
        self.workers = [self._spawn_worker() for _ in range(worker_count)]
        self._wait_until(lambda: self._read_log().count("Registered to:") == worker_count)

    def add_worker(self, *import_paths):
        """Start a worker that searches `import_paths` first, and wait until it has registered."""
        expected = self._read_log().count("Registered to:") + 1
        self.workers.append(self._spawn_worker(import_paths))
        self._wait_until(lambda: self._read_log().count("Registered to:") == expected)

    def kill_worker(self):
        """Kill the newest worker with SIGKILL, as if its machine lost power."""
        worker = self.workers.pop()
        worker.kill()
        worker.wait()

    def kill_processes(self):
        """Kill the scheduler and all workers."""
        for process in self.processes:
            process.kill()
            process.wait()

    def _spawn_worker(self, import_paths=()):
        """Start a worker with one thread, and return its process."""
        options = ("--nthreads", "1", "--no-nanny", "--local-directory", self.directory)
        return self._spawn_process("worker", self.address, *options, import_paths=import_paths)

    def _spawn_process(self, role, *arguments, import_paths=()):
        """Start a Dask process whose `role` is "scheduler" or "worker", and return it."""
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.dask_{role}",
            *_LOOPBACK_OPTIONS,
            *arguments,
        ]
        # Workers import what the tests can, but do not share their working directory.
        search_path = [*map(str, import_paths), *sys.path]
        environment = os.environ | _IDLE_SETTINGS | {"PYTHONPATH": os.pathsep.join(search_path)}
        with (self.directory / "log").open("a") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.directory, env=environment
            )
        self.processes.append(process)
        return process

    def _read_log(self):
        """Return the output of all processes so far."""
        return (self.directory / "log").read_text()

    def _wait_until(self, condition):
        """Return the first true value of `condition()`. Fail on a timeout or if a process exits."""
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and all(p.poll() is None for p in self.processes):
            try:
                if result := condition():
                    return result
            except FileNotFoundError, json.JSONDecodeError:
                pass
            time.sleep(0.05)
        pytest.fail(f"the cluster did not start:\n{self._read_log()}")


@contextmanager
def run_cluster(directory, workers=2):
    """Yield a started `LoopbackCluster` with `workers` workers, and kill it afterwards."""
    loopback = LoopbackCluster(directory)
    try:
        loopback.start_processes(workers)
        yield loopback
    finally:
        loopback.kill_processes()


@pytest.fixture
def cluster(tmp_path_factory):
    """A `LoopbackCluster` with two workers of one thread each."""
    with run_cluster(tmp_path_factory.mktemp("cluster")) as loopback:
        yield loopback
