"""The processor that code is generated for: its vectors, registers and caches."""

from __future__ import annotations

import functools
import glob
import os
import platform
from dataclasses import dataclass
from pathlib import Path

from ranvier.core.dtypes import DType

_V2 = frozenset({"sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16"})
_V3 = _V2 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
LEVELS = {"x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str  # only tunes LLVM's instruction order; kernels are chosen by `features`
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_masks(self) -> bool:
        return "+avx512vl" in self.features

    @property
    def has_fma(self) -> bool:
        return "+fma" in self.features or not self.is_x86

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)


def describe(triple: str, cpu: str, features: dict[str, bool], **caches: int) -> Target:
    """The target with these LLVM feature flags."""
    if not triple.startswith("x86_64"):
        vector_bytes, registers = 16, 32
    elif features.get("avx512vl"):
        vector_bytes, registers = 64, 32
    else:
        vector_bytes, registers = 32 if features.get("avx2") else 16, 16
    flags = tuple("+-"[not present] + name for name, present in sorted(features.items()))
    return Target(triple, cpu, flags, vector_bytes, registers, **caches)


def current_target() -> Target:
    """This processor, or the lesser one that RANVIER_CPU names."""
    return _target_named(os.environ.get("RANVIER_CPU", ""))


@functools.cache
def _target_named(name: str) -> Target:
    from llvmlite import binding as llvm

    triple = llvm.get_process_triple()
    # LLVM cannot list the features of Arm processors on every system; the baseline has all that the kernels use.
    host = dict(llvm.get_host_cpu_features()) if triple.startswith("x86_64") else {}
    if name in ("", "host"):
        return describe(triple, llvm.get_host_cpu_name() if host else "generic", host, **_cache_sizes())
    if name not in LEVELS:
        raise ValueError(f"RANVIER_CPU={name} is not one of host, {', '.join(LEVELS)}")
    missing = sorted(feature for feature in LEVELS[name] if not host.get(feature))
    if missing:
        raise ValueError(f"RANVIER_CPU={name} needs {', '.join(missing)}, which this {platform.machine()} CPU lacks")
    return describe(triple, name, dict.fromkeys(LEVELS[name], True), **_cache_sizes())


def _cache_sizes() -> dict[str, int]:
    """Where the system does not tell, `Target` assumes small caches, which costs little on larger ones."""
    sizes = {}
    for folder in map(Path, glob.glob("/sys/devices/system/cpu/cpu0/cache/index*/size")):
        level, kind = ((folder.parent / name).read_text().strip() for name in ("level", "type"))
        if level in "12" and kind != "Instruction":
            sizes[f"l{level}_bytes"] = int(folder.read_text().strip().rstrip("K")) << 10
    return sizes


def thread_count() -> int:
    """RANVIER_THREADS, or else the lesser of the cores that this process may use and its cgroup's quota."""
    setting = os.environ.get("RANVIER_THREADS", "")
    if setting:
        if not setting.isdecimal() or not 1 <= int(setting) <= 1024:
            raise ValueError(f"RANVIER_THREADS={setting} must be a whole number from 1 to 1024")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        files = [Path("/sys/fs/cgroup", name) for name in names]
        if files[0].exists():
            quota, period = " ".join(file.read_text() for file in files).split()
            if quota.isdecimal():
                cores = min(cores, max(1, int(quota) // int(period)))
    return cores
