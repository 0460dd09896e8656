"""Forks one process per job: fork_server.py CONNECTION_FD CLIENT_PID CODE_FILE THREAD_COUNT [PRELOAD_COUNT]

The server has imported the task's libraries, but has run none of the user's code, has one Python thread and
has not initialized CUDA. It is a process of its own, and not `multiprocessing`'s forkserver start method,
which has one server and one environment per parent, and runs the parent's `__main__` module again.
"""

import gc
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

import threadpoolctl

from orchestrator.provenance.code_snapshot import TaskCode, compile_source, read_snapshot
from orchestrator.tasks.devices import is_cuda_driver_initialized
from orchestrator.tasks.rng_state import IMPORT_SEED, RngState
from orchestrator.worker.job_process import PROCESS_CONTEXT, JobProcess
from orchestrator.worker.process_tree import become_subreaper, kill_children, kill_own_session, kill_session
from orchestrator.worker.warm_up import warm_up_libraries

POLL_SECONDS = 0.5
OMP_PAUSE_SOFT = 1
SPARE_DELAY_SECONDS = 0.1  # a fork would otherwise compete with the start of the job that was just assigned
# While it is set, a library's call to torch.cuda.is_available() does not initialize the CUDA driver.
NVML_CHECK_VARIABLE = "PYTORCH_NVML_BASED_CUDA_CHECK"


def _preload_libraries(statements: Sequence[str]) -> None:
    """If a job could not inherit a statement's effect, restart this server with only the earlier ones."""
    initial_environment = dict(os.environ)
    os.environ.setdefault(NVML_CHECK_VARIABLE, "1")
    RngState("cpu").seed(IMPORT_SEED)  # a library's draws on import are thus the same in every server
    for index, statement in enumerate(statements):
        with suppress(Exception, SystemExit):  # the job repeats the import, and reports the error
            exec(statement, {})
        if threading.active_count() > 1 or is_cuda_driver_initialized():
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:8], str(index)], initial_environment)
    if NVML_CHECK_VARIABLE not in initial_environment:
        os.environ.pop(NVML_CHECK_VARIABLE, None)


def _reset_thread_pools(thread_count: int) -> None:
    """GNU OpenMP deadlocks in a forked process if an import has left its pool running."""
    controller = threadpoolctl.ThreadpoolController()
    controller.limit(limits=thread_count)
    for library in controller.select(prefix="libgomp").lib_controllers:
        with suppress(AttributeError):  # before OpenMP 5
            library.dynlib.omp_pause_resource_all(OMP_PAUSE_SOFT)


def _watch_server(server_pid: int) -> None:
    """Kill the jobs' processes if the server and its client die together, as when Ray stops an actor."""
    while os.getppid() == server_pid:
        time.sleep(POLL_SECONDS)
    kill_session(server_pid)


def _precompile_snapshot(code: TaskCode) -> None:
    for module in code.modules.values() if code.module else ():
        with suppress(SyntaxError, ValueError):
            compile_source(module.source, module.path)


def _serve_jobs(connection: Connection, client_pid: int) -> None:
    watchdog = PROCESS_CONTEXT.Process(target=_watch_server, args=(os.getpid(),))
    watchdog.start()
    jobs: list[JobProcess] = []
    spares: list[JobProcess] = []  # one for each running job, to run its successor
    while os.getppid() == client_pid:  # a process forked by the client may keep `connection` open
        needs_spare = len(spares) < len(jobs)
        job_connections = [job.connection for job in jobs if not job.connection.closed]
        sentinels = [job.process.sentinel for job in jobs]
        ready = wait(
            [connection, *job_connections, *sentinels], SPARE_DELAY_SECONDS if needs_spare else POLL_SECONDS
        )
        for job in list(jobs):
            if job.connection in ready:
                job.receive_messages()
            job.enforce_timeout()
            # A job's forked children inherit its sentinel, so the sentinel alone can miss its death.
            if has_ended := job.process.sentinel in ready or job.is_dead_or_overdue:
                job.kill_and_reap()
                jobs.remove(job)
                if not job.is_released:  # each job is a subreaper, so any other child is a finished job's
                    kill_children(
                        excluded_pids={watchdog.pid, *(child.process.pid for child in jobs + spares)}
                    )
            if (has_ended or job.is_released) and (job_exit := job.pop_exit()):
                connection.send(job_exit)
        if connection in ready:
            attempt_path = connection.recv()
            jobs.append(spares.pop() if spares else JobProcess())
            jobs[-1].assign_attempt(attempt_path)
        elif needs_spare and not ready:
            spares.append(JobProcess(is_spare=True))


def main(
    connection_fd: str, client_pid: str, code_file: str, thread_count: str, preload_count: str = ""
) -> None:
    connection, code = Connection(int(connection_fd)), read_snapshot(Path(code_file))
    _preload_libraries(code.preload_statements[: int(preload_count) if preload_count else None])
    _reset_thread_pools(int(thread_count))
    _precompile_snapshot(code)
    warm_up_libraries()
    os.set_inheritable(connection.fileno(), False)
    os.register_at_fork(after_in_child=connection.close)
    become_subreaper()
    gc.freeze()  # a job's collections then skip the preloaded objects, and do not copy their pages
    with suppress(EOFError, ConnectionError):
        _serve_jobs(connection, int(client_pid))
    kill_own_session()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
