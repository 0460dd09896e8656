import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

from orchestrator import InputError
from orchestrator.store import atomic
from orchestrator.store.lock import LockOwner, RunLock, get_lock_owner
from orchestrator.store.run_directory import RunDirectory

REMOTE_OWNER = {"host": "remote-host", "pid": 1, "started": 0}


@pytest.fixture
def run_directory(tmp_path):
    return RunDirectory(tmp_path / "run")


def write_lock_file(run_directory, owner):
    path = run_directory.state / "lock" / "3"
    atomic.write_file(path, json.dumps(owner))
    return path


def expire_heartbeat(path):
    os.utime(path, (time.time() - 60,) * 2)


@pytest.mark.parametrize("has_stale_lock", [False, True])
def test_exactly_one_concurrent_contender_acquires_lock(run_directory, has_stale_lock):
    def try_acquire(_):
        try:
            return RunLock(run_directory)
        except InputError:
            return None

    if has_stale_lock:
        expire_heartbeat(write_lock_file(run_directory, REMOTE_OWNER))
    with ThreadPoolExecutor(8) as pool:
        [lock] = filter(None, pool.map(try_acquire, range(8)))
    lock.release()
    assert get_lock_owner(run_directory) is None


def test_delayed_contender_is_rejected_if_lock_changed_owner_twice(run_directory, monkeypatch):
    locks = []

    def create_file_after_delay(path, content):
        monkeypatch.undo()
        RunLock(run_directory).release()
        locks.append(RunLock(run_directory))
        return atomic.create_file(path, content)

    monkeypatch.setattr(atomic, "create_file", create_file_after_delay)
    with pytest.raises(InputError, match="is in use by process"):
        RunLock(run_directory)
    assert locks[0].is_held
    locks[0].release()


def test_remote_lock_expires_after_heartbeat_timeout(run_directory):
    path = write_lock_file(run_directory, REMOTE_OWNER)
    with pytest.raises(InputError, match="process 1 on remote-host"):
        RunLock(run_directory)
    expire_heartbeat(path)
    lock = RunLock(run_directory)
    assert lock.is_held and not path.exists()
    lock.release()


def test_local_lock_is_stale_immediately_if_owner_exited(run_directory):
    with subprocess.Popen(
        [sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE
    ) as child:
        owner = LockOwner.from_pid(child.pid)
        expire_heartbeat(write_lock_file(run_directory, asdict(owner)))
        assert get_lock_owner(run_directory) == owner
        write_lock_file(run_directory, asdict(owner))
    assert get_lock_owner(run_directory) is None


def test_local_lock_is_stale_immediately_if_pid_was_reused(run_directory):
    owner = LockOwner.from_pid(os.getpid())
    write_lock_file(run_directory, asdict(owner) | {"started": owner.started - 60})
    assert get_lock_owner(run_directory) is None


def test_owner_detects_takeover(run_directory, monkeypatch):
    lost_lock = RunLock(run_directory)
    with monkeypatch.context() as patch:
        patch.setattr(LockOwner, "is_alive", lambda *_: False)
        lock = RunLock(run_directory)
    assert not lost_lock.is_held
    lost_lock.release()
    assert lock.is_held
    lock.release()


def test_lock_is_released_in_renamed_directory(run_directory, tmp_path):
    lock = RunLock(run_directory)
    archive = RunDirectory(run_directory.path.rename(tmp_path / "archive"))
    assert get_lock_owner(archive).pid == os.getpid()
    lock.release(new_path=archive.path)
    assert get_lock_owner(archive) is None
