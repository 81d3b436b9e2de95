"""Makes `rv.compile` generate code for aarch64, and runs each call in qemu-user.

A call's memory is copied into a file, which a small main program maps at a fixed address before it starts the runtime
on real threads. What the program wrote is then copied back.
"""

import ctypes
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ranvier.compiler.cpu import executable, image, jit, runtime, target

TARGET = target.describe("aarch64-unknown-linux-gnu", "generic", {})
LINKER, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
MISSING = [tool for tool in (LINKER, QEMU) if not shutil.which(tool)]
PACKAGES = "qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross"

_BASE = 1 << 36  # where the file is mapped; the frame comes first
_ALIGNMENT = 128

_MAIN = f"""
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

void run(long *frame), serve(long *pool, long thread);
extern void *kernels[];
static long *const frame = (long *){_BASE}, pool[{runtime.POOL_WORDS}];

static void *work(void *thread) {{ for (;;) serve(pool, (long)thread); }}

int main(int count, char **arguments) {{
    int file = open(arguments[1], O_RDWR);
    if (mmap(frame, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) != frame) return 1;
    frame[{runtime.FUNCTIONS}] = (long)kernels;
    frame[{runtime.POOL}] = (long)pool;
    pool[{runtime.YIELD}] = (long)sched_yield;
    pthread_t worker;
    for (long thread = 1; thread < *(long *)frame[{runtime.TABLE}]; thread++)
        if (pthread_create(&worker, 0, work, (void *)thread)) return 2;
    run(frame);
    return 0;
}}
"""


class Emulator:
    def __init__(self, folder):
        self.folder, self.calls, self._linked = folder, 0, None
        (folder / "runtime.o").write_bytes(jit.object_code(jit.module_text(runtime.functions(TARGET)), TARGET))
        self._gcc("-O1", "-c", "-o", "main.o", source=_MAIN)

    def install(self, monkeypatch):
        self.calls = 0
        monkeypatch.setattr(executable, "current_target", lambda: TARGET)
        # Nothing is loaded into this process.
        monkeypatch.setattr(jit, "Library", lambda *_: SimpleNamespace(address=lambda name: 0))
        monkeypatch.setattr(executable, "shared_pool", lambda _: SimpleNamespace(words=np.zeros(1)))
        monkeypatch.setattr(executable.Frame, "run", lambda *arguments: self._run(*arguments))

    def _gcc(self, *arguments, source):
        subprocess.run([LINKER, "-xc", "-", "-xnone", *arguments], input=source, text=True, cwd=self.folder, check=True)

    def _link(self, program):
        if self._linked is not program:
            names = [f"kernel{number}" for number in range(program.functions)]
            table = "".join(f"void {name}();" for name in names) + f"void *kernels[] = {{{', '.join([*names, '0'])}}};"
            (self.folder / "kernels.o").write_bytes(program.code)
            self._gcc("main.o", "runtime.o", "kernels.o", "-lm", "-pthread", "-static", "-o", "main", source=table)
            self._linked = program

    def _run(self, frame, given, steps):
        program = frame._executable.image
        self._link(program)
        arrays = {image.FIRST_FREE_SLOT + index: array for index, array in frame._bound.items()}
        arrays |= dict(zip(frame._executable.given[1:], given, strict=True))
        arrays |= {image.KEPT_SLOT: frame._kept, image.ERRORS_SLOT: frame._errors}
        arrays[image.ARENA_SLOT] = executable.aligned((program.arena_bytes,), np.uint8)
        words, slots = np.zeros(len(frame._words), np.int64), np.zeros_like(frame._slots)
        memory = _Memory(words, [slots, program.table, *arrays.values()])
        for slot, array in arrays.items():
            slots[slot] = memory.address(array)
        words[[runtime.TABLE, runtime.SLOTS]] = memory.address(program.table), memory.address(slots)
        words[runtime.STEPS], words[runtime.PREPARED] = steps, frame._words[runtime.PREPARED]
        file = self.folder / "memory"
        file.write_bytes(memory.copy())
        subprocess.run([QEMU, self.folder / "main", file], check=True, timeout=120)
        memory.restore(file.read_bytes())
        self.calls += 1
        frame._words[runtime.PREPARED] = 1
        if frame._errors[0]:
            frame._raise()


class _Memory:
    """Arrays laid out in one block, with the alignment that they have here. Those that overlap here overlap there."""

    def __init__(self, first, arrays):
        spans = []
        for start, end in sorted(map(byte_bounds, arrays)):
            if spans and start < spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], end)
            else:
                spans.append([start, end])
        self._places, self._size = [(0, *byte_bounds(first))], first.nbytes
        for start, end in spans:
            offset = self._size + (start - self._size) % _ALIGNMENT
            self._places.append((offset, start, end))
            self._size = offset + end - start

    def address(self, array):
        here = array.ctypes.data
        return next(_BASE + offset + here - start for offset, start, end in self._places[::-1] if start <= here <= end)

    def copy(self):
        block = bytearray(self._size)
        for offset, start, end in self._places:
            block[offset : offset + end - start] = ctypes.string_at(start, end - start)
        return block

    def restore(self, block):
        for offset, start, end in self._places:
            ctypes.memmove(start, block[offset : offset + end - start], end - start)
