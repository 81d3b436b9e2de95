"""The CPU back end: lowers a graph to kernels, schedules them over threads and compiles them with LLVM."""
