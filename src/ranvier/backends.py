"""Answers for scripts that ask about, or configure, libraries for GPUs. Results on the CPU are always repeatable."""

from types import SimpleNamespace

from ranvier.cuda import is_available as _is_available

mps = SimpleNamespace(is_available=_is_available, is_built=_is_available)
cudnn = SimpleNamespace(is_available=_is_available, enabled=False, benchmark=False, deterministic=True)
