"""Thread pools sized to the container, which libraries would otherwise size to the whole host."""

import os
from pathlib import Path

_POOLS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1


def limit(threads: int | None, share: float = 1.0) -> None:
    """Call before torch, numpy or polars is imported. A pool's own variable beats `share` of the cores."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and would starve torch's
    if threads:
        os.environ.update(dict.fromkeys(_POOLS, str(threads)))
    elif cores := cpu_limit() or (share < 1 and os.cpu_count()):
        for pool in _POOLS:
            os.environ.setdefault(pool, os.environ.get("OMP_NUM_THREADS", str(max(int(cores * share), 1))))


def cpu_limit(cgroup: Path = Path("/sys/fs/cgroup")) -> int | None:
    """Whole cores that the container may use. Rounded down, since a throttled thread stalls the rest."""
    for names in _QUOTA_FILES:
        try:
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return max(1, min(quota // period, os.cpu_count() or 1))
    return None
