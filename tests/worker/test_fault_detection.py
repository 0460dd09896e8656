"""The messages are those that the libraries print."""

import errno
import os

import pytest

from orchestrator.base import oom_killer
from orchestrator.tasks.trainable import TrialError
from orchestrator.worker.fault_detection import classify_error

CUDA_OUT_OF_MEMORY = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of "
    "79.15 GiB of which 512.00 MiB is free. Process 7 has 78.60 GiB memory in use. Of the allocated memory "
    "{} GiB is allocated by PyTorch, and 20.00 MiB is reserved by PyTorch but unallocated."
)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("OSError: [Errno #] Disk quota exceeded", "disk_full"),
        ("[enforce fail at inline_container.cc:603] . unexpected pos 704 vs 598", "disk_full"),
        ("OSError: 3000000 requested and 261120 written", "disk_full"),
        ("sqlite3.OperationalError: database or disk is full", "disk_full"),
        ("unable to write to file </torch_1_2_0>", "disk_full"),
        (
            "killed by signal: Bus error. It is possible that dataloader's workers are out of shared memory",
            "disk_full",
        ),
        ("OSError: [Errno 116] Stale file handle", "storage"),
        ("CUDA error: uncorrectable ECC error encountered", "gpu"),
        (CUDA_OUT_OF_MEMORY.format("77.90"), "gpu_memory"),
        (CUDA_OUT_OF_MEMORY.format("9.10"), "gpu_occupied"),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000 bytes", "memory"),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.28 TiB", "memory"),
        ("DataLoader worker (pid 12) is killed by signal: Killed.", "kill"),
        ("traceback : Signal 9 (SIGKILL) received by PID 12", "kill"),
        ("DataLoader worker (pid(s) 12) exited unexpectedly", "crash"),
        ("traceback : Signal 15 (SIGTERM) received by PID 12", None),  # torchrun ends the other ranks
        ("CUDA error: device-side assert triggered", None),
        ("wandb: storage quota exceeded", None),
        ("Bus error: 0.52", None),
        ("UserWarning: Not enough free disk space to download the file.\nKeyError: 'lr'", None),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'data'", None),
    ],
)
def test_message_is_classified_in_an_exception_and_in_script_output(message, expected):
    assert classify_error(RuntimeError(message), has_gpu=True) == expected
    script_error = TrialError(f"the script exited with status 1. Last output: {message}", message)
    assert classify_error(script_error, has_gpu=True) == expected


def test_output_before_traceback_of_script_is_ignored():
    output = "CUDA out of memory, trying 256\nTraceback (most recent call last):\nValueError: loss is NaN"
    assert classify_error(TrialError("the script exited with status 1", output), has_gpu=True) is None


def test_cause_is_found_behind_another_exception():
    error = RuntimeError("cannot save")
    error.__context__ = ExceptionGroup("workers", [OSError(errno.EDQUOT, "translated message")])
    assert classify_error(error, has_gpu=False) == "disk_full"
    assert (
        classify_error(OSError(errno.EIO, os.strerror(errno.EIO), "warnings.txt"), has_gpu=False) == "storage"
    )


def test_missing_gpu_is_no_fault_if_none_was_reserved():
    assert classify_error(RuntimeError("No CUDA GPUs are available"), has_gpu=False) is None


@pytest.mark.parametrize(("membership", "controllers"), [("0::/job", ""), ("4:memory:/job\n0::/", "memory")])
def test_oom_kills_are_read_from_either_cgroup_version(tmp_path, monkeypatch, membership, controllers):
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(oom_killer, "CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(oom_killer, "COUNTER_FILES", {controllers: (str(tmp_path), "events")})
    assert oom_killer.count_oom_kills() == 0
    (tmp_path / "job").mkdir()
    (tmp_path / "job/events").write_text("oom_kill_disable 1\noom 5\noom_kill 3\n")
    assert oom_killer.count_oom_kills() == 3
