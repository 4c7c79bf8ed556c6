import os

import pytest

from clr_dspy.embedded.machine import slot_count, thread_count
from clr_dspy.errors import ConfigError


@pytest.fixture(autouse=True)
def eight_cpus(monkeypatch):
    monkeypatch.delenv("CLR_DSPY_THREADS", raising=False)
    monkeypatch.delenv("CLR_DSPY_SLOTS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 8),
        ({"fs/cgroup/cpu.max": "max 100000\n"}, 8),
        ({"fs/cgroup/cpu.max": "250000 100000\n"}, 2),
        ({"fs/cgroup/cpu.max": "50000 100000\n"}, 1),
        ({"fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n", "fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"fs/cgroup/cpu/cpu.cfs_quota_us": "300000\n", "fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"}, 3),
        (
            {
                f"devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}"
                for n in range(8)
            },
            4,
        ),
    ],
)
def test_threads_follow_the_cpus_on_offer(tmp_path, files, threads):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert thread_count(tmp_path) == threads


@pytest.mark.parametrize(
    ("gigabytes", "container", "slots"), [(16, "max", 4), (4, "max", 1), (16, "4000000000", 1)]
)
def test_little_memory_means_one_slot(tmp_path, monkeypatch, gigabytes, container, slots):
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": gigabytes, "SC_PAGE_SIZE": 2**30}.get, raising=False)
    (tmp_path / "fs/cgroup").mkdir(parents=True)
    (tmp_path / "fs/cgroup/memory.max").write_text(container + "\n")
    assert slot_count(tmp_path) == slots


@pytest.mark.parametrize(
    ("variable", "count"), [("CLR_DSPY_THREADS", thread_count), ("CLR_DSPY_SLOTS", slot_count)]
)
def test_the_user_can_choose(monkeypatch, variable, count):
    monkeypatch.setenv(variable, "3")
    assert count() == 3
    monkeypatch.setenv(variable, "0")
    with pytest.raises(ConfigError, match=variable):
        count()
