"""The training loop: short runs of native steps, and between them validation, checkpoints and health checks.

How many steps one call takes depends on the clock, and nothing else does: rows, rates, random numbers and the states
to go back to all follow from the step's number. That is why a resumed run ends where an unbroken one does.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ranvier.core.generator import default_generator
from ranvier.errors import InputError
from ranvier.optim.lr_scheduler import ReduceLROnPlateau
from ranvier.training.checkpoint import Checkpoint, Memory
from ranvier.training.culprit import NonFiniteError, Watch
from ranvier.training.feed import Feed
from ranvier.training.history import History, Reason
from ranvier.training.inference import Evaluator, keeping_modes
from ranvier.training.interrupts import Interrupts
from ranvier.training.schedules import Shape
from ranvier.training.sources import Array
from ranvier.training.state import Snapshot, State, copied
from ranvier.training.stepper import MOST_STEPS, Stepper

CALL_SECONDS = 0.1  # the aim for one native call, which is how long progress and Ctrl-C wait
CHECKPOINT_SECONDS = 4.0
CHECKPOINT_SHARE = 0.05  # of the run's time at most, so a large model is saved less often
GOOD_STATE_STEPS = MOST_STEPS
MOST_RECOVERIES = 5

_log = logging.getLogger("ranvier")


@dataclass(frozen=True)
class Plan:
    """When a run ends, which epoch is its best, and whom it tells."""

    steps: float  # infinite if only the clock ends it
    time_limit: float
    shape: Shape
    plateau: ReduceLROnPlateau | None
    monitor: str  # the figure of a record that picks the best epoch
    sign: int  # -1 if more of it is better
    patience: float
    callbacks: Sequence[Callable[[History], object]]
    progress: Callable[[History], object] | None


class Loop:
    """One run of `rv.fit`, which began at `started` on the monotonic clock. Making it compiles the programs."""

    def __init__(
        self,
        plan: Plan,
        feed: Feed,
        stepper: Stepper,
        evaluator: Evaluator | None,
        checkpoint: Checkpoint | None,
        memory: Memory,
        started: float,
    ) -> None:
        self.plan, self.feed, self.stepper, self.evaluator = plan, feed, stepper, evaluator
        self.checkpoint, self.memory, self.history = checkpoint, memory, memory.history
        self.epoch_steps = feed.order.steps
        written = stepper.prepare(feed.example())
        self._validation_seconds = 0.0 if evaluator is None else evaluator.rehearse()
        self.state = State(stepper, written, [stepper.recipe.scheduler, plan.plateau, *plan.callbacks])
        memory.good = memory.good or self._snapshot()
        if checkpoint is not None:
            checkpoint.restore(self.state)
        self._interrupts = Interrupts()
        self._zero = started - self.history.seconds
        self._setup_seconds = time.monotonic() - started
        self._step_seconds: float | None = None
        self._next_report, self._next_checkpoint = 0.0, self._now() + CHECKPOINT_SECONDS

    def run(self) -> History:
        with self._interrupts:
            try:
                while self.history.stopped is None:
                    self._advance()
            except KeyboardInterrupt:
                if not self.history.steps:
                    raise
                self._wind_up("interrupted")
            finally:
                self.feed.close()
            self._keep_best()
        self._report()
        return self.history

    def _advance(self) -> None:
        """Do the next thing: end an epoch, end the run, write a checkpoint or take steps."""
        history, plan = self.history, self.plan
        if self._interrupts.pending:
            raise KeyboardInterrupt
        if len(history) < history.steps // self.epoch_steps:
            if self._is_sound() and self._end_epoch():
                self._wind_up("callback")
        elif history.steps >= plan.steps:
            self._wind_up("finished")
        elif len(history) - (history.best or {}).get("epoch", 0) >= plan.patience:
            self._wind_up("patience")
        elif history.steps and self._seconds_left() < (self._step_seconds or 0) / 2:
            self._wind_up("time limit")
        else:
            self._train()
            if self._now() >= self._next_checkpoint and self.checkpoint is not None and self._is_sound():
                self._save()
            if self._now() >= self._next_report:
                self._report()

    def _train(self) -> None:
        """Take steps until the next thing is due."""
        memory, step = self.memory, self.history.steps
        if step % GOOD_STATE_STEPS == 0:
            # A state that is on its way to overflow is still finite. The loss that it gives shows what it is worth.
            if not self._is_sound():
                return
            candidate, before = self._snapshot(), self.stepper.sums()[0]
            if self._take_steps(1):
                loss = float(self.stepper.sums()[0] - before)
                memory.first_loss = loss if step == 0 else memory.first_loss
                assert memory.first_loss is not None
                if loss <= memory.first_loss + abs(memory.first_loss) + 1:
                    memory.good = candidate
            return
        affordable = min(CALL_SECONDS, self._seconds_left()) / self._step_seconds if self._step_seconds else 1
        until_due = (period - step % period for period in (self.epoch_steps, GOOD_STATE_STEPS))
        self._take_steps(int(min(max(affordable, 1), self.plan.steps - step, self.feed.steps_at_once, *until_due)))

    def _take_steps(self, count: int) -> bool:
        """Whether `count` steps gave finite losses. If not, the run is back at its last good state."""
        began, step = time.monotonic(), self.history.steps
        with self._interrupts.allowed():
            batches = self.feed.take(step)
        self.stepper.run(batches, step, self._factors(count))
        self._step_seconds = (time.monotonic() - began) / count
        self.history.steps += count
        self.memory.figures = self.stepper.names
        return self._losses_are_finite() or self._recover()

    def _factors(self, count: int) -> Array:
        """The factor on the rate for each of the next steps, taken at its middle."""
        done = self._fraction(np.arange(count) + 0.5).tolist()
        factors = np.fromiter(map(self.plan.shape, done), np.float64, count)
        if not 0 <= factors.min() <= factors.max() < math.inf:
            at = next(i for i, factor in enumerate(factors) if not 0 <= factor < math.inf)
            raise InputError(f"The schedule gives {factors[at]} at {done[at]:.4g} of the run. It must be 0 or more.")
        return factors / self.memory.rate_divisor

    def _fraction(self, ahead: Any) -> Any:
        """The share of the run that is done after `ahead` more steps: by their count or the clock, whichever leads."""
        used = self._now() - self._setup_seconds + ahead * (self._step_seconds or 0)
        allowed = self.plan.time_limit - self._setup_seconds - self._validation_seconds
        by_clock = used / allowed if allowed > 0 else 0.5
        return np.minimum(np.maximum((self.history.steps + ahead) / self.plan.steps, by_clock), 1.0)

    def _now(self) -> float:
        return time.monotonic() - self._zero

    def _seconds_left(self) -> float:
        return self.plan.time_limit - self._validation_seconds - self._now()

    def _end_epoch(self) -> bool:
        """Add the epoch's record to the history. Returns whether a callback asks to stop."""
        history, plan = self.history, self.plan
        before = self._snapshot() if plan.callbacks else None
        steps = history.steps - len(history) * self.epoch_steps
        factor = float(plan.shape(float(self._fraction(-0.5)))) / self.memory.rate_divisor
        rate = self.stepper.recipe.optimizers[0].param_groups[0]["lr"] * factor
        record: dict[str, Any] = {"epoch": len(history) + 1, "step": history.steps, "seconds": 0.0, "lr": rate}
        record |= zip(self.memory.figures, (self.stepper.sums() / steps).tolist())
        if self.evaluator is not None:
            self._validate(self.evaluator, record)
        self.stepper.totals.zero_()
        history.records.append(record)
        self._update_history()
        record["seconds"] = history.seconds
        if plan.plateau is not None:
            plan.plateau.step(record.get(plan.monitor, record[self.memory.figures[0]]))
        return before is not None and self._call_back(before)

    def _call_back(self, before: Snapshot) -> bool:
        """Whether a callback asks to stop. Ctrl-C in one goes back to `before`, so a resumed run repeats them."""
        model = self.stepper.recipe.model
        try:
            # A callback that calls model.eval() to look at some predictions must not end dropout for good.
            with keeping_modes(model, only_if_switched=True), self._interrupts.allowed():
                answers = [callback(self.history) for callback in self.plan.callbacks]
        except KeyboardInterrupt:
            self._go_back(before)
            raise
        return any(answer is True or answer is np.True_ for answer in answers)

    def _validate(self, evaluator: Evaluator, record: dict[str, float]) -> None:
        began, plan, best = time.monotonic(), self.plan, self.history.best
        random, replaced = default_generator.get_state(), self.state.use_average()
        try:
            with self._interrupts.allowed():
                record |= {f"valid_{name}": value for name, value in evaluator().items()}
            score = plan.sign * record[plan.monitor]
            if not math.isfinite(score):
                self._note(
                    f"{plan.monitor} is not finite, so that epoch cannot be the best. Check the validation data."
                )
            elif best is None or score < plan.sign * best[plan.monitor]:
                self.history.best, self.memory.best = record, copied(self.state.model)
        finally:
            self.state.load(replaced)
            default_generator.set_state(random)
        self._validation_seconds = time.monotonic() - began

    def _wind_up(self, reason: Reason) -> None:
        """End the run, unless its last steps turn out to have failed and there is reason to go on."""
        history = self.history
        if not self._is_sound() and reason != "interrupted":
            return
        history.stopped = reason
        self._save()  # before the part of an epoch is closed, since a resumed run completes it
        if reason == "interrupted":
            kept = "latest weights" if history.best is None else f"weights of epoch {history.best['epoch']}, the best"
            self._note(f"Interrupted after {history.steps} steps. Keeping the {kept}.")
        elif history.steps > len(history) * self.epoch_steps:
            self._end_epoch()
        self._update_history()

    def _keep_best(self) -> None:
        if self.memory.best is None:
            self.state.use_average()
        else:
            self.state.load(self.memory.best)

    def _save(self) -> None:
        if self.checkpoint is None:
            return
        began = self._update_history()
        try:
            self.checkpoint.write(self._snapshot(), self.memory)
        except OSError as error:  # ending the run would lose more than the checkpoint
            self._note(f"Cannot write the checkpoint {self.checkpoint.path}: {error.strerror}. Training goes on.")
        self._next_checkpoint = began + max(CHECKPOINT_SECONDS, (self._now() - began) / CHECKPOINT_SHARE)

    def _snapshot(self) -> Snapshot:
        return self.state.snapshot(self.history.steps, len(self.history))

    def _update_history(self) -> float:
        self.history.seconds, self.history.fraction = self._now(), float(self._fraction(0))
        return self.history.seconds

    def _report(self) -> None:
        self._next_report = self._update_history() + CALL_SECONDS
        if self.plan.progress is not None:
            self.plan.progress(self.history)

    def _note(self, message: str) -> None:
        if message not in self.history.notes:
            self.history.notes.append(message)
            _log.warning(message)

    def _losses_are_finite(self) -> bool:
        return math.isfinite(self.stepper.sums()[0])

    def _is_sound(self) -> bool:
        """Whether all state is finite. If not, the run is back at its last good state."""
        return self.state.broken() is None or self._recover()

    def _recover(self) -> bool:
        """Go back to the last good state and lower the rate, or give up. Returns False, for the check that failed."""
        memory, reached = self.memory, self.history.steps
        assert memory.good is not None
        self._go_back(memory.good)
        if memory.recoveries == MOST_RECOVERIES:
            try:
                cause = self._find_cause(reached)
            finally:
                self._go_back(memory.good)
                self._keep_best()
            raise NonFiniteError(f"Training stopped{cause}. Lowering the rate {MOST_RECOVERIES} times did not help.")
        memory.recoveries += 1
        self._note(
            f"The loss or a gradient was not finite. Going back to step {memory.good.step} "
            f"with 1/{memory.rate_divisor} of the learning rate."
        )
        return False

    def _go_back(self, snapshot: Snapshot) -> None:
        self.state.restore(snapshot)
        self.history.steps = snapshot.step
        del self.history.records[snapshot.epochs :]

    def _find_cause(self, limit: int) -> str:
        """Repeat steps singly until one fails, then that one eagerly with every layer watched."""
        feed, stepper = self.feed, self.stepper
        for step in range(self.history.steps, limit):
            self.history.steps = step
            before, factors = self._snapshot(), self._factors(1)
            stepper.run(feed.take(step), step, factors)
            broken, bad_loss = self.state.broken(), not self._losses_are_finite()
            if broken or bad_loss:
                break
        else:
            return ", because a loss or a weight is not finite"
        self.state.restore(before)
        watch = Watch(stepper.recipe.model, lambda: stepper.run(feed.take(step), step, factors, eager=True))
        batches = [(rows, feed.source.fetch(rows)) for rows in islice(feed.order.onwards(step), feed.order.accumulate)]
        return f" at step {step + 1}: {watch.verdict(batches, bad_loss, broken)}"
