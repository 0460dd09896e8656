"""The training phase of `run`: drives the dispatcher, and shows its progress."""

import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.base.errors import RunError
from orchestrator.base.formatting import format_count
from orchestrator.commands.cache_from import CacheSource, ResultCache
from orchestrator.commands.input_watcher import InputWatcher
from orchestrator.commands.progress.display import Display
from orchestrator.commands.progress.messages import print_executor_info
from orchestrator.commands.progress.summary import summarize_plan
from orchestrator.commands.run_setup import RunOptions
from orchestrator.execution.dispatcher import Dispatcher
from orchestrator.execution.executor import ExecutionRequest, Executor, ExecutorInfo
from orchestrator.planning.jobs import Record, Trial
from orchestrator.planning.plan import Plan
from orchestrator.provenance.diff import build_accepted_change
from orchestrator.provenance.git_commit import find_git_commit
from orchestrator.provenance.input_tracker import InputTracker
from orchestrator.provenance.job_inputs import open_input_log
from orchestrator.provenance.runtime.input_hooks import record_files
from orchestrator.report.writer import preload_report_modules
from orchestrator.store.attempt import read_heartbeats
from orchestrator.store.lock import RunLock
from orchestrator.store.manifest import Manifest, add_versions, write_manifest
from orchestrator.store.retention import TrialCleaner
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.loader import LoadedStudy
from orchestrator.tasks.inspection import TaskInspection
from orchestrator.tasks.registry import get_adapter

PROGRESS_INTERVAL_SECONDS = 0.5
PLANNING_PACKAGES = ("ablation-orchestrator", "optuna")


@dataclass
class Training:
    plan: Plan
    manifest: Manifest
    run_directory: RunDirectory
    tracker: InputTracker
    lock: RunLock
    options: RunOptions
    display: Display

    def train_plan(
        self,
        loaded: LoadedStudy,
        inspection: TaskInspection,
        cache_sources: list[CacheSource],
        executor: Executor,
        max_slots: int | None,
    ) -> list[Record]:
        """Return the failures of the jobs that were deferred to the next command."""
        run_directory, data, warn = self.run_directory, inspection.data, self.display.print_warning
        data_paths = [*data.declared, *(path for path in data.inferred if self.tracker.table.get(path))]
        code_file, git_commit = inspection.code.save_snapshot(run_directory), find_git_commit(inspection.code)
        request = ExecutionRequest(run_directory.path, code_file, Path.cwd(), data_paths, git_commit)
        cache = ResultCache(cache_sources, run_directory, self.tracker, warn)
        watcher = InputWatcher(run_directory, self.tracker, self._accept_libraries)
        try:
            with self.display.show_live_table():
                if inspection.has_prepare_hook:  # while a private Ray starts
                    with record_files(open_input_log(run_directory, run_directory.prepare_log, [])):
                        get_adapter(loaded.study.task).prepare_data(loaded, run_directory.cache)
                    watcher.finish_preparation()
                info = executor.start_workers(request, warn)
                dispatcher = Dispatcher(
                    self.plan, self.manifest, request, executor, max_slots, warn, cache.reuse_result
                )
                self._record_executor(info)
                print_executor_info(info, dispatcher.count_slots(), self.display)
                self._dispatch_jobs(dispatcher, watcher)
            # If no job is running, the shutdown can overlap with the report.
            executor.shutdown_workers(wait=not dispatcher.is_finished)
        except BaseException:
            executor.shutdown_workers()  # no job may outlive the lock
            raise
        finally:
            if self.lock.is_held:
                run_directory.revoke_attempts()
                watcher.finish_command()  # a changed input replaces any error, which it may have caused
        self._update_manifest(decisions=run_directory.read_decisions())
        if cache_sources:
            self.display.print_message(f"Reused {format_count(cache.reused_count, 'training run')}.")
        return dispatcher.deferred_failures

    def _update_manifest(self, **fields: Any) -> None:
        self.manifest = self.manifest.model_copy(update=fields)
        write_manifest(self.run_directory, self.manifest)

    def _record_executor(self, info: ExecutorInfo) -> None:
        earlier_hardware = [
            node_type for node_type in self.manifest.hardware if node_type not in info.hardware
        ]
        versions = {name: metadata.version(name) for name in (*PLANNING_PACKAGES, *info.packages)}
        self._update_manifest(
            hardware=earlier_hardware + info.hardware,
            tool_versions=add_versions(self.manifest.tool_versions, versions),
        )

    def _accept_libraries(self, changes: list[str]) -> bool:
        if reason := self.options.code_change_reason:
            change = build_accepted_change(changes, reason)
            self._update_manifest(accepted_changes=[*self.manifest.accepted_changes, change])
        return bool(reason)

    def _dispatch_jobs(self, dispatcher: Dispatcher, watcher: InputWatcher) -> None:
        plan, run_directory, lock, display = self.plan, self.run_directory, self.lock, self.display

        def show_progress() -> None:
            display.update_progress(
                summarize_plan(plan),
                read_heartbeats(run_directory),
                plan.study.objective.metric,
                run_directory.path,
            )

        def submit_jobs() -> None:
            if not lock.is_held:  # another host takes it over if this process is suspended for long
                raise RunError(
                    f"Another process has taken over {run_directory.path}, or it was moved or deleted."
                )
            dispatcher.submit_jobs()

        def dispatch_once(timeout: float) -> None:
            submit_jobs()
            for record in dispatcher.collect_results(timeout):
                display.print_record_problem(record)
                finished_trials.append(record.trial)

        finished_trials: list[Trial] = []
        dispatch_once(0)
        with suppress(Exception):  # `write_report` raises it again, once training is done
            preload_report_modules()  # while the first workers start
        cleaner, progress_time = TrialCleaner(run_directory), 0.0
        while (
            not dispatcher.is_finished
            and not watcher.has_changes
            and time.monotonic() < self.options.deadline
        ):
            dispatch_once(PROGRESS_INTERVAL_SECONDS)
            if time.monotonic() - progress_time >= PROGRESS_INTERVAL_SECONDS:
                submit_jobs()  # so that no slot waits for the display
                watcher.poll_changes(finished_trials)
                finished_trials.clear()
                show_progress()
                if plan.study.retention == "selected":
                    cleaner.clean_unselected(plan)
                progress_time = time.monotonic()
        watcher.finish_trials(finished_trials)
        show_progress()
