import errno
import os
import signal
import subprocess
import sys
import threading

import pytest

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import container, optim
from ranvier.training import loop
from ranvier.utils.data import DataLoader, RandomSampler
from tests.training.problems import (
    Items,
    assert_same_weights,
    blobs,
    interrupt_at,
    linear,
    network,
    weights,
    without_times,
)

DATA, VALID = blobs(100), blobs(60, seed=1)


def plain(model):
    return {}


def averaged(model):
    return {"valid": VALID, "average": 0.9, "augment": lambda x, y: (x + rv.randn_like(x), y)}


def streamed(model):
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
    scheduler = optim.lr_scheduler.StepLR(optimizer, 2, 0.9)
    return {"data": Items(*DATA), "optimizer": optimizer, "schedule": scheduler, "batch_size": 8, "accumulate": 2}


def on_a_plateau(model):
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optim.Adam(model.parameters(), 0.05), patience=1, threshold=0.9)
    return {"schedule": plateau, "valid": VALID, "epochs": 6}


def with_hidden_state(model):
    optimizer, smooth = optim.SGD(model.parameters(), 0.1), rv.ones(())

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        (loss / smooth.lerp_(loss.detach(), 0.5)).backward()
        optimizer.step()
        return loss

    return {"optimizer": optimizer, "step": step}


def with_a_generator_of_its_own(model):
    sampler = RandomSampler(range(100), num_samples=112, generator=rv.Generator().manual_seed(3))
    return {"data": DataLoader(Items(*DATA), 16, sampler=sampler), "batch_size": None}


def with_bfloat16(model):
    model.register_buffer("table", rv.randn(3).to(rv.bfloat16))
    return {}


def run(recipe=plain, **options):
    model = network()
    defaults = {"data": DATA, "loss": F.cross_entropy, "epochs": 3, "batch_size": 16}
    return model, rv.fit(model, **defaults | recipe(model) | options)


@pytest.mark.parametrize(
    "recipe", [plain, averaged, streamed, on_a_plateau, with_hidden_state, with_a_generator_of_its_own, with_bfloat16]
)
def test_a_resumed_run_ends_bit_for_bit_where_an_unbroken_one_does(recipe, tmp_path, monkeypatch):
    unbroken, expected = run(recipe)
    options = {"checkpoint": tmp_path / "run", "resume": True}
    with monkeypatch.context() as patch:
        patch.setattr(loop, "CALL_SECONDS", 0)
        for step in (3, 14, 16):  # in the first epoch, between an epoch and its validation, and in the last
            history = run(recipe, progress=interrupt_at(step), **options)[1]
            assert (history.stopped, history.steps) == ("interrupted", step)
    for _ in range(2):  # a run that has ended gives its result again
        model, history = run(recipe, **options)
        assert_same_weights(model, unbroken)
        assert without_times(history) == without_times(expected)


class Counter:
    """A callback with state."""

    def __init__(self, count=0):
        self.count = count

    def __call__(self, history):
        self.count += 1

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_a_callbacks_state_is_saved_or_refused_at_once(tmp_path):
    options, counter = {"checkpoint": tmp_path / "run", "resume": True}, Counter()
    with pytest.raises(TypeError, match="state_dict"):
        run(epochs=10**9, callbacks=[Counter(1j)], **options)
    run(epochs=2, callbacks=[Counter()], **options)
    run(epochs=3, callbacks=[counter], **options)
    assert counter.count == 3
    with pytest.raises(rv.InputError, match="other schedulers or callbacks"):
        run(**options)


def test_a_finished_run_can_be_extended(tmp_path):
    options = {"schedule": "constant", "checkpoint": tmp_path / "run", "resume": True}
    run(steps=10, **options)
    assert_same_weights(run(**options)[0], run(schedule="constant")[0])


KILLED = """
import os, signal, sys
from ranvier.training import loop
from tests.training.test_resume import averaged, run

def fsync(descriptor, calls=[]):
    calls.append(descriptor)
    if len(calls) == 10:
        os.ftruncate(descriptor, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = fsync
loop.CALL_SECONDS, loop.CHECKPOINT_SECONDS, loop.CHECKPOINT_SHARE = 0, 0, float("inf")
run(averaged, checkpoint=sys.argv[1])
"""


def test_kill_9_during_a_checkpoint(tmp_path, request):
    path = tmp_path / "run"
    killed = subprocess.run([sys.executable, "-c", KILLED, path], cwd=request.config.rootpath)
    assert killed.returncode == -signal.SIGKILL and len(os.listdir(tmp_path)) == 2
    assert container.read(path, "checkpoint", 1)[0]["history"]["steps"] == 9
    assert_same_weights(run(averaged, checkpoint=path, resume=True)[0], run(averaged)[0])
    assert os.listdir(tmp_path) == ["run"]


def test_ctrl_c_keeps_the_best_weights():
    model, seen = linear(), []

    def callback(history):
        seen.append(weights(model))
        if len(history) == 3:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    worsening = (DATA[0], (DATA[1] + 1) % 3)
    options = {"optimizer": optim.SGD(model.parameters(), 0.1), "valid": worsening, "callbacks": [callback]}
    history = rv.fit(model, DATA, loss=F.cross_entropy, epochs=10**9, **options)
    assert history.stopped == "interrupted" and history.best["epoch"] < len(history)
    assert_same_weights(model, seen[history.best["epoch"] - 1])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_does_not_wait_for_a_slow_dataset():
    released = threading.Event()

    class Stuck(Items):
        def __getitem__(self, row):
            if len(self.asked) == 100:
                os.kill(os.getpid(), signal.SIGINT)
                assert released.wait(60)
            return super().__getitem__(row)

    history = rv.fit(linear(), Stuck(*DATA), loss=F.cross_entropy, batch_size=10)
    released.set()
    assert history.stopped == "interrupted" and 0 < history.steps < 10


def test_ctrl_c_does_not_wait_for_a_callback_and_a_resumed_run_calls_it_again(tmp_path):
    options, counter, finished = {"checkpoint": tmp_path / "run", "resume": True}, Counter(), []

    def slow(history):
        if len(history) == 2:
            signal.raise_signal(signal.SIGINT)
        finished.append(len(history))

    assert run(averaged, callbacks=[slow, Counter()], **options)[1].stopped == "interrupted" and finished == [1]
    model, history = run(averaged, callbacks=[counter], **options)
    unbroken, expected = run(averaged)
    assert counter.count == 3 and without_times(history) == without_times(expected)
    assert_same_weights(model, unbroken)


def test_an_unfinished_run_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "run"
    run(checkpoint=path, progress=interrupt_at(1))
    saved = path.read_bytes()
    with pytest.raises(rv.InputError, match="resume=True"):
        run(checkpoint=path)
    assert path.read_bytes() == saved
    assert run(checkpoint=path, resume=False)[1].stopped == run(checkpoint=path)[1].stopped == "finished"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": blobs(100, seed=7)}, "other training data"),
        ({"valid": VALID}, "other validation data"),
        ({"batch_size": 32}, "other batches"),
        ({"seed": 2}, "seed 1"),
        ({"average": 0.9}, "another model or optimizer: average.0.weight"),
        ({"recipe": lambda model: {"optimizer": optim.AdamW(model.parameters(), 0.1)}}, "other optimizers"),
    ],
)
def test_another_runs_checkpoint_is_refused(change, words, tmp_path):
    options = {"checkpoint": tmp_path / "run", "resume": True, "seed": 1}
    run(steps=2, **options)
    saved = (tmp_path / "run").read_bytes()
    with pytest.raises(rv.InputError, match=words):
        run(**options | change)
    assert (tmp_path / "run").read_bytes() == saved


@pytest.mark.parametrize(
    "spoil", [lambda content: content[:-9], lambda content: content[:-1] + bytes([content[-1] ^ 1]), lambda _: b"notes"]
)
def test_a_damaged_checkpoint_is_refused(spoil, tmp_path):
    path = tmp_path / "run"
    run(steps=2, checkpoint=path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(rv.InputError, match=r"damaged|not a Ranvier checkpoint"):
        run(checkpoint=path, resume=True)


def test_a_full_disk_does_not_end_the_run(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(container, "write", full)
    history = run(checkpoint=tmp_path / "run")[1]
    assert history.stopped == "finished" and "No space left" in history.notes[0]
