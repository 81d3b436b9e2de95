"""The kinds of kernel, each of which writes its own machine code in the kernel language."""
