import itertools
import operator
import os
import pickle
import socket
import sys
import time
from contextlib import closing

import pytest

import cascado
import dask_cluster
from cascado.cluster import ClusterError, connect_cluster
from dask_cluster import cluster  # noqa: F401


@pytest.fixture(scope="module")
def shared_workers(tmp_path_factory):
    """A connection to two workers, for the tests that kill no process."""
    with (
        dask_cluster.run_cluster(tmp_path_factory.mktemp("cluster")) as loopback,
        connect_cluster(loopback.address) as workers,
    ):
        yield workers


def test_map_raises_exception_of_function(shared_workers):
    with pytest.raises(ZeroDivisionError):
        list(shared_workers.map(operator.truediv, [1], 0))


def test_map_consumes_items_lazily(shared_workers):
    numbers = itertools.count()
    with closing(shared_workers.map(operator.mul, numbers, 3)) as results:
        assert list(itertools.islice(results, 30)) == list(range(0, 90, 3))
    assert next(numbers) < 40


def test_map_yields_earlier_results_when_item_of_group_fails(shared_workers):
    results = shared_workers.map(lambda index: 1 // (index != 201) * index, range(300))

    assert list(itertools.islice(results, 201)) == list(range(201))
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_map_submits_at_most_one_large_result_per_task(shared_workers, monkeypatch):
    groups = []

    def record_group(*call, submit_task=shared_workers._submit_task):
        if call[0] is eval:
            groups.append([pickle.loads(item) for item in call[2]["items"]])
        return submit_task(*call)

    monkeypatch.setattr(shared_workers, "_submit_task", record_group)
    results = shared_workers.map(abs, range(120), has_small_result=lambda index: index < 100)

    assert list(results) == list(range(120))
    assert max(map(len, groups)) > 1
    assert groups[-19:] == [[index] for index in range(101, 120)]


def test_map_uses_all_workers_when_shared_data_is_large(shared_workers):
    process_ids = shared_workers.map(
        lambda *_: time.sleep(0.01) or os.getpid(), range(200), bytes(10**6)
    )
    with closing(process_ids):
        first_id = next(process_ids)
        assert any(process_id != first_id for process_id in process_ids)


def test_map_keeps_order_when_worker_is_killed(cluster):  # noqa: F811
    with connect_cluster(cluster.address) as workers:
        results = workers.map(operator.mul, range(30), 3)
        first_results = list(itertools.islice(results, 10))
        cluster.kill_worker()
        assert [*first_results, *results] == list(range(0, 90, 3))


@pytest.mark.parametrize(
    ("is_scheduler_killed", "expected"), [(False, "has no workers"), (True, "lost its scheduler")]
)
def test_map_raises_when_cluster_cannot_run_tasks(
    is_scheduler_killed, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr("cascado.cluster.WORKER_TIMEOUT_SECONDS", 0.2)
    with (
        dask_cluster.run_cluster(tmp_path, workers=0) as loopback,
        connect_cluster(loopback.address) as workers,
    ):
        if is_scheduler_killed:
            loopback.kill_processes()
        with pytest.raises(ClusterError, match=expected):
            list(workers.map(abs, [1]))


def test_map_submits_tasks_before_first_worker_starts(tmp_path):
    with (
        dask_cluster.run_cluster(tmp_path, workers=0) as loopback,
        connect_cluster(loopback.address) as workers,
    ):

        def generate_items():
            yield -1
            loopback.add_worker()

        assert list(workers.map(abs, generate_items())) == [1]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("__version__ = '0.0.1'", "another version of cascado, 0.0.1; expected version"),
        (f"__version__ = {cascado.__version__!r}", "another version of cascado"),
        ("import sys; sys.modules['cascado'] = None", "no cascado; expected version"),
    ],
    ids=["other version", "same number", "absent"],
)
def test_map_raises_version_error_when_other_worker_joins(source, expected, tmp_path):
    package = tmp_path / "site" / "cascado"
    package.mkdir(parents=True)
    (package / "cluster.py").touch()
    (package / "__init__.py").write_text(source)
    if "sys.modules" in source:
        (package.parent / "sitecustomize.py").write_text(source)
    with (
        dask_cluster.run_cluster(tmp_path, workers=1) as loopback,
        connect_cluster(loopback.address) as workers,
    ):
        results = workers.map(operator.is_, itertools.count(), cascado.load("face"))
        assert next(results) is False
        loopback.add_worker(package.parent)
        loopback.workers[0].kill()
        with pytest.raises(ClusterError, match=expected):
            list(itertools.islice(results, 20))


def test_connect_cluster_raises_when_scheduler_is_unreachable(monkeypatch):
    monkeypatch.setattr("cascado.cluster.TIMEOUT_SECONDS", 0.2)
    # The port is bound by this test, but nothing listens on it.
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with (
            pytest.raises(ClusterError, match="no Dask scheduler answers"),
            connect_cluster(address),
        ):
            pass


def test_connect_cluster_names_dask_extra_when_dask_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ClusterError, match=r"cascado\[dask\]"), connect_cluster("unused"):
        pass
