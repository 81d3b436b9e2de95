"""The native runtime, in the kernel language: it walks a program's table on several threads.

Every thread walks every phase. It claims its own chunks first and then any that are left, and moves on when all of the
phase's chunks are done, whoever did them. So the caller alone can finish a program, and a late thread delays nobody.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ranvier.compiler.cpu import image
from ranvier.compiler.cpu.language import POINTER, Function, Index, Value, Variable
from ranvier.compiler.cpu.target import Target
from ranvier.core.dtypes import int32, int64, uint32

LINE = 16  # words between counters that different threads write: two cache lines, as some processors fetch pairs

# The words of a frame, which holds one caller's state. After them come a claim counter for each thread.
TABLE, FUNCTIONS, SLOTS, POOL, GIVEN, STEPS, PREPARED, TIMINGS, CALLS = range(9)
DONE, CLAIMS = LINE, 2 * LINE

# The words of the pool. The gate is a job's number, a bit that lets workers join it, and how many have.
BUSY, YIELD, GATE, JOB = 0, 1, LINE, LINE + 1
POOL_WORDS = 2 * LINE
_OPEN = 1 << 16

# How many pauses a waiting thread makes before it takes others' chunks, and before it starts to yield its core.
_PATIENCE, _SPINS = 12, 600
# An idle worker goes to sleep after this many yields, about a millisecond.
_IDLE_YIELDS = 2_000


class _Runtime(Function):
    def __init__(self, name: str, target: Target, *parameters: Any) -> None:
        super().__init__(name, *parameters)
        self.target = target

    def word(self, base: Value, index: Index, dtype: Any = int64) -> Any:
        return self.load(base + index * 8, dtype)

    def set_word(self, base: Value, index: Index, value: Any) -> None:
        self.store(self.value(value, int64), base + index * 8)

    def acquire(self, address: Value) -> Any:
        return self.effect(f"load atomic i64, {address} acquire, align 8", int64)

    def release(self, address: Value, value: Any) -> None:
        self.statement(f"store atomic {self.value(value, int64)}, {address} release, align 8")

    def update(self, op: str, address: Value, value: Any) -> None:
        self.effect(f"atomicrmw {op} {address}, {self.value(value, int64)} acq_rel", int64)

    def swapped(self, address: Value, old: Any, new: Any) -> Any:
        """Compare and swap: whether the word held `old`, and so now holds `new`."""
        old = self.value(old, int64)
        pair = self.effect(f"cmpxchg {address}, {old}, {self.value(new, int64)} acq_rel acquire", int64)
        return self.effect(f"extractvalue {{i64, i1}} {pair.name}, 0", int64).equals(old)

    def relax(self, pool: Value, spins: Variable) -> None:
        """Spin briefly, then yield: on a shared core, the thread that is waited for may need it."""
        count = spins.get()
        spins.set(count + 1)
        if self.target.is_x86:
            self.call("llvm.x86.sse2.pause")
        else:
            self.call("llvm.aarch64.hint", self.value(1, int32))
        with self.when(count > _SPINS):
            self.call(self.word(pool, YIELD, POINTER))

    def clock(self) -> Any:
        return self.call("llvm.readcyclecounter" if self.target.is_x86 else "llvm.readsteadycounter", result=int64)

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        """Arithmetic on denormal numbers can be a hundred times slower. The thread's own setting comes back after."""
        if self.target.is_x86:
            before, during = self.stack("i32"), self.stack("i32")
            self.call("llvm.x86.sse.stmxcsr", before)
            self.store(self.load(before, uint32) | 0x8040, during)
            self.call("llvm.x86.sse.ldmxcsr", during)
            yield
            self.call("llvm.x86.sse.ldmxcsr", before)
        else:
            flags = self.call("llvm.aarch64.get.fpcr", result=int64)
            self.call("llvm.aarch64.set.fpcr", flags | 1 << 24)
            yield
            self.call("llvm.aarch64.set.fpcr", flags)


def _chunk(target: Target) -> Function:
    """chunk(frame, record, thread, round): runs one chunk's calls."""
    f = _Runtime("chunk", target, POINTER, POINTER, int64, int64)
    frame, record, thread, outer_round = f.arguments
    table, functions, slots, timings = (f.word(frame, word, POINTER) for word in (TABLE, FUNCTIONS, SLOTS, TIMINGS))
    first, last, begin, end, rounds = (f.word(record, word) for word in range(image.CHUNK_WORDS))
    errors, timed = f.word(slots, image.ERRORS_SLOT, POINTER), f.word(frame, TIMINGS).differs(0)
    pointers = f.stack(f"[{image.MOST_ARGUMENTS} x ptr]")
    f.leave(f.acquire(errors).differs(0))
    with f.loop(0, rounds) as inner_round:
        position = Variable(first)
        with f.forever() as finished:
            call = table + position.get() * 8
            function, scale, writes_state, number, count = (f.word(call, word) for word in range(image.CALL_WORDS))
            f.leave(writes_state.differs(0) & f.acquire(errors).differs(0))
            with f.loop(0, count) as i:
                argument = call + (image.CALL_WORDS + i * image.ARGUMENT_WORDS) * 8
                slot, offset, per_round, per_unit, per_thread = (
                    f.word(argument, w) for w in range(image.ARGUMENT_WORDS)
                )
                offset += (outer_round + inner_round) * per_round + begin * per_unit + thread * per_thread
                f.store(f.word(slots, slot, POINTER) + offset, pointers + i * 8)
            started = Variable(f.value(0, int64))
            with f.when(timed):
                started.set(f.clock())
            f.call(f.word(functions, function, POINTER), pointers, begin * scale, end * scale)
            with f.when(timed):
                index = thread * f.word(frame, CALLS) + number
                f.set_word(timings, index, f.word(timings, index) + f.clock() - started.get())
            position.set(position.get() + image.CALL_WORDS + count * image.ARGUMENT_WORDS)
            f.leave(position.get() >= last, finished)
    return f


def _drain(target: Target) -> Function:
    """drain(frame, phase, ticket, owner, thread, round): runs those of the owner's chunks that nobody has claimed."""
    f = _Runtime("drain", target, POINTER, POINTER, int64, int64, int64, int64)
    frame, phase, ticket, owner, thread, round_ = f.arguments
    first, last = f.word(phase, owner + 1), f.word(phase, owner + 2)
    # A claim counter holds the phase's ticket plus the words of the chunks taken, so it never needs clearing.
    claims = frame + (CLAIMS + owner * LINE) * 8
    ran = Variable(f.value(0, int64))
    with f.forever() as empty:
        seen = f.acquire(claims)
        taken = f.greater(seen - ticket, 0)
        f.leave(first + taken >= last, empty)
        with f.when(f.swapped(claims, seen, ticket + taken + image.CHUNK_WORDS)):
            f.call("chunk", frame, f.word(frame, TABLE, POINTER) + (first + taken) * 8, thread, round_)
            ran.set(ran.get() + 1)
    with f.when(ran.get() > 0):
        f.update("add", frame + DONE * 8, ran.get())
    return f


def _walk(target: Target) -> Function:
    """walk(frame, thread, patience): one thread's way through all steps of the program."""
    f = _Runtime("walk", target, POINTER, int64, int64)
    frame, thread, patience = f.arguments
    table, pool = f.word(frame, TABLE, POINTER), f.word(frame, POOL, POINTER)
    threads, prepared = f.word(table, 0), f.word(frame, PREPARED)
    due = Variable(f.value(0, int64))  # the chunks in all phases so far
    errors, steps = f.word(f.word(frame, SLOTS, POINTER), image.ERRORS_SLOT, POINTER), Variable(f.value(0, int64))
    with f.flushing_denormals(), f.forever() as finished:
        # Threads may notice an error a step apart. That is safe, since any one of them can finish a step alone.
        step = steps.get()
        f.leave((step >= f.word(frame, STEPS)) | f.acquire(errors).differs(0), finished)
        steps.set(step + 1)
        with f.loop(f.word(table, 1), f.word(table, 2), image.SEGMENT_WORDS) as position:
            rounds, prepares, first, phases = (f.word(table, position + word) for word in range(image.SEGMENT_WORDS))
            skipped = prepares.differs(0) & (step + prepared).differs(0)
            with f.loop(0, f.where(skipped, 0, rounds)) as round_, f.loop(0, phases) as number:
                phase = table + (first + number * (threads + 2)) * 8
                ticket = due.get() * image.CHUNK_WORDS
                due.set(due.get() + f.word(phase, 0))
                f.call("drain", frame, phase, ticket, thread, thread, round_)
                spins = Variable(f.value(0, int64))
                with f.forever() as complete:
                    f.leave(f.acquire(frame + DONE * 8) >= due.get(), complete)
                    with f.when(spins.get().equals(patience)), f.loop(1, threads) as distance:
                        f.call("drain", frame, phase, ticket, (thread + distance) % threads, thread, round_)
                    f.relax(pool, spins)
    return f


def _run(target: Target) -> Function:
    """run(frame): runs the program with the pool's help, or alone if another caller has the pool."""
    f = _Runtime("run", target, POINTER)
    (frame,) = f.arguments
    threads, pool = f.word(f.word(frame, TABLE, POINTER), 0), f.word(frame, POOL, POINTER)
    with f.loop(0, threads + 1) as line:
        f.set_word(frame, DONE + line * LINE, 0)
    zero, gate = f.value(0, int64), pool + GATE * 8
    with f.when(threads > 1), f.when(f.swapped(pool + BUSY * 8, 0, 1)):
        f.store(frame, pool + JOB * 8)
        f.release(gate, f.acquire(gate) + 3 * _OPEN)  # the next number, open
        f.call("walk", frame, zero, f.value(_PATIENCE, int64))
        f.update("and", gate, ~_OPEN)
        spins = Variable(zero)
        with f.forever() as deserted:
            f.leave((f.acquire(gate) & (_OPEN - 1)).equals(0), deserted)
            f.relax(pool, spins)
        f.release(pool + BUSY * 8, 0)
        f.leave(threads > 1)
    f.call("walk", frame, zero, zero)
    return f


def _run_on_arrays(target: Target) -> Function:
    """run_on_arrays(tuple): `run`, for a Python tuple of NumPy arrays: the frame, then those for its given slots.

    Asking NumPy for each address would take longer than a small program runs.
    """
    f = _Runtime("run_on_arrays", target, POINTER)

    def data(i: Index) -> Value:
        return f.load(f.word(f.arguments[0] + tuple.__basicsize__, i, POINTER) + object.__basicsize__, POINTER)

    frame = data(0)
    given, slots = f.word(frame, GIVEN, POINTER), f.word(frame, SLOTS, POINTER)
    with f.loop(1, f.word(given, 0) + 1) as i:
        f.store(data(i), slots + f.word(given, i) * 8)
    f.call("run", frame)
    return f


def _serve(target: Target) -> Function:
    """serve(pool, thread): helps with each job that opens, and returns once none has for a while."""
    f = _Runtime("serve", target, POINTER, int64)
    pool, thread = f.arguments
    gate = pool + GATE * 8
    served, spins = Variable(f.value(0, int64)), Variable(f.value(0, int64))
    with f.forever():
        seen = f.acquire(gate)
        job = seen // _OPEN
        with f.when((seen & _OPEN).differs(0) & job.differs(served.get())), f.when(f.swapped(gate, seen, seen + 1)):
            frame = f.word(pool, JOB, POINTER)
            with f.when(thread < f.word(f.word(frame, TABLE, POINTER), 0)):
                f.call("walk", frame, thread, f.value(_PATIENCE, int64))
                spins.set(0)
            f.update("sub", gate, 1)
            served.set(job)
        f.leave(spins.get() > _SPINS + _IDLE_YIELDS)
        f.relax(pool, spins)
    return f


def _ticks(target: Target) -> Function:
    """ticks(pointer): stores the clock that timings are counted in."""
    f = _Runtime("ticks", target, POINTER)
    f.set_word(f.arguments[0], 0, f.clock())
    return f


def functions(target: Target) -> list[Function]:
    return [write(target) for write in (_chunk, _drain, _walk, _run, _run_on_arrays, _serve, _ticks)]
