"""`rv.compile`: traces a function, guards what the trace assumed, and runs it as one native program."""

from ranvier.compiler.function import CompiledFunction, RetraceWarning, compile
from ranvier.compiler.profiler import Profile, profile

__all__ = ["CompiledFunction", "Profile", "RetraceWarning", "compile", "profile"]
