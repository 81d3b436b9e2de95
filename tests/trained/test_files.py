import hashlib
import json
import os

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from ranvier import InputError, container
from ranvier.files import atomic_write, check_writable, remove_leftovers

ARRAYS = {"w": np.arange(6, dtype=np.float32).reshape(2, 3).T, "step": np.array(7)}


@pytest.fixture
def path(tmp_path):
    container.write(tmp_path / "m", "model", 1, {"note": "é"}, ARRAYS)
    return tmp_path / "m"


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(path):
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    check_writable(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_write_keeps_links_and_permissions(path):
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    with atomic_write(link, durable=False) as file:
        file.write(b"new")
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (True, b"new", 0o600)


def test_a_pipe_is_written_in_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(pipe) as file:
        file.write(b"through")
    assert (os.read(reader, 99), pipe.is_fifo()) == (b"through", True)
    os.close(reader)


def test_errors_name_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/m'"):
        check_writable(tmp_path / "absent" / "m")
    with pytest.raises(IsADirectoryError):
        check_writable(tmp_path)


def test_only_the_leftovers_of_one_path_are_removed(tmp_path):
    with atomic_write(tmp_path / "other"), pytest.raises(FileNotFoundError), atomic_write(tmp_path / "m"):
        remove_leftovers(tmp_path / "m")
    assert [file.name for file in tmp_path.iterdir()] == ["other"]


def test_the_container_is_plain_safetensors_with_the_documented_checksum(path):
    info, arrays = container.read(path, "model", 1)
    assert info == {"note": "é", "format": 1}
    np.testing.assert_equal(arrays, ARRAYS)
    np.testing.assert_equal(safetensors.numpy.load_file(path), ARRAYS)
    with safetensors.safe_open(path, "numpy") as file:
        checksum = json.loads(file.metadata()["ranvier"])["sha256"]
    assert hashlib.sha256(path.read_bytes().replace(checksum.encode(), b"0" * 64, 1)).hexdigest() == checksum


@pytest.mark.parametrize("dtype", [bool, "u1", "i1", "i2", "u4", "i8", "f2", "f8", ml_dtypes.bfloat16])
def test_every_element_type_comes_back(path, dtype):
    container.write(path, "model", 1, {}, {"x": np.array([[1, 0]], dtype), "none": np.zeros((0, 2), dtype)})
    arrays = container.read(path, "model", 1)[1]
    assert (arrays["x"].dtype, arrays["x"].tolist(), arrays["none"].shape) == (dtype, [[1, 0]], (0, 2))


def test_every_changed_byte_and_every_cut_is_refused(path):
    content = path.read_bytes()
    changed = [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in range(len(content))]
    for spoiled in [*changed, *(content[:at] for at in range(len(content))), content + b" "]:
        path.write_bytes(spoiled)
        with pytest.raises(InputError, match=str(path)):
            container.read(path, "model", 1)


def test_other_files_are_refused_by_name(path):
    with pytest.raises(InputError, match="is a model, not a checkpoint"):
        container.read(path, "checkpoint", 1)
    container.write(path, "model", 2, {}, {})
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        container.read(path, "model", 1)
    safetensors.numpy.save_file({"w": np.zeros(1)}, path)
    with pytest.raises(InputError, match="a safetensors file, but not a Ranvier model"):
        container.read(path, "model", 1)
    path.write_text("a,b\n1,2\n3,4\n")
    with pytest.raises(InputError, match="not a Ranvier model"):
        container.read(path, "model", 1)
