import math
import os

import pytest

from mmrtad.utils import ranks

V1 = "cpu,cpuacct/{}cpu.cfs_{}_us"


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 2),
        ("0::/a", {"b/cpu.max": "100000 100000\n"}, math.inf),
        # Docker on cgroup v1 states the host's path, and mounts the container's group at the top.
        (
            "5:cpuset:/x\n4:cpu,cpuacct:/docker/1f\n0::/",
            {V1.format("", "quota"): "300000\n", V1.format("", "period"): "100000\n"},
            3,
        ),
        (
            "4:cpu,cpuacct:/a",
            {V1.format("a/", "quota"): "-1\n", V1.format("a/", "period"): "100000\n"},
            math.inf,
        ),
        (None, {}, math.inf),
    ],
)
def test_cpu_quota(tmp_path, groups, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups + "\n"} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert ranks.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(("quota", "cores"), [(0.2, 1), (2.5, 3), (100, 16), (math.inf, 16)])
def test_cores_keep_to_the_quota(monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16), raising=False)
    monkeypatch.setattr(ranks, "cpu_quota", lambda: quota)
    assert ranks.cores() == cores
