"""Runs the commands of one training run, one at a time, and converts their output to reports."""

import math
import os
import re
import shlex
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

from orchestrator.base import example_scores
from orchestrator.base.metrics import Metrics
from orchestrator.base.oom_killer import count_oom_kills
from orchestrator.base.task_types import Context
from orchestrator.planning.jobs import Job
from orchestrator.store.run_directory import SCRIPT_DIRECTORY
from orchestrator.study.schema import Command
from orchestrator.study.yaml_writer import dump_yaml
from orchestrator.tasks.script_task.environment import add_bootstrap, open_environment
from orchestrator.tasks.script_task.expansion import describe_arguments, expand_template
from orchestrator.tasks.script_task.placeholders import CONFIG_FILE, get_training_placeholders
from orchestrator.tasks.script_task.reports import (
    TRAINING_SUMMARY,
    Report,
    drop_epoch_key,
    parse_line,
    parse_training_lines,
)
from orchestrator.tasks.script_task.runtime.patterns import compile_line_filter, split_redraws
from orchestrator.tasks.script_task.runtime.port_hooks import COLLISION_PATTERN
from orchestrator.tasks.script_task.runtime.ranks import RANK_VARIABLES
from orchestrator.tasks.script_task.script_process import ScriptProcess
from orchestrator.tasks.script_task.shared_files import FileAccessLog
from orchestrator.tasks.script_task.template import find_placeholders, split_command
from orchestrator.tasks.trainable import FatalTaskError, TerminatedError, TrialError

NUMBER_PATTERN = re.compile(r"(?<![\w.])(?<!line )\.?\d[\d.]*(e[-+]?\d+)?")
MAX_TAIL_LINES = 60
MAX_EXCERPT_CHARACTERS = 600
HYDRA_PARSER_ERROR = re.compile(r"hydra/_internal/.*ValueError: badly formed help string", re.DOTALL)
HYDRA_UPGRADE_HINT = (
    "hydra-core 1.3 does not run on Python 3.14 or later; install 'hydra-core>=1.4.0rc3' in the script's "
    "environment"
)
TERMINATION_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM}
# A script may handle these by exiting, as before a preemption, or by continuing.
USER_SIGNALS = {signal.SIGUSR1, signal.SIGUSR2}
SHELL_SIGNAL_OFFSET = 128  # a shell exits with this plus the signal that terminated its command
# What sh and bash print for a command that was killed. The shell's own exit status may be 0.
SHELL_KILL_MESSAGE = re.compile(r"^Killed$|: line \d+: +\d+ Killed .*(python|torchrun)", re.MULTILINE)


@dataclass(frozen=True)
class ScriptPaths:
    code_file: Path
    file_access_logs: Path
    dynamic_imports: Path | None = None  # without it, a module that the snapshot lacks is imported from disk
    unadapted_marker: Path | None = None


class CommandRunner:
    def __init__(self, command: Command, job: Job, context: Context, paths: ScriptPaths) -> None:
        self._command, self._job, self._context, self._paths = command, job, context, paths
        self.file_log = FileAccessLog(paths.file_access_logs, job.trial.key, context)
        self.deadline = math.inf
        self.reported_names: set[str] = set()
        self._script: ScriptProcess | None = None
        self._resources = ExitStack()
        self._output_tail: deque[str] = deque(maxlen=MAX_TAIL_LINES)
        self._line_origins: deque[str] = deque()  # of the next lines with the objective or a test metric
        self._is_test = False
        self._reports: Iterator[Report] = iter(())
        score_names = command.patterns.keys() & {context.objective, *command.test_metrics}
        self._score_filter = compile_line_filter(
            [TRAINING_SUMMARY, *(command.patterns[name] for name in score_names)]
        )

    @property
    def is_running(self) -> bool:
        return self._script is not None

    def expand_command(self, test_placeholders: Mapping[str, object] | None = None) -> list[str]:
        """Return the test command if `test_placeholders` is given, or else the training command."""
        template, values = self._get_template(test_placeholders)
        style, is_test = self._command.style, bool(test_placeholders)
        return expand_template(template, self._job.config, values, style, is_test=is_test)

    def _get_template(
        self, test_placeholders: Mapping[str, object] | None
    ) -> tuple[list[str], dict[str, object]]:
        template = self._command.test if test_placeholders else self._command.command
        assert template is not None
        values = get_training_placeholders(self._job.trial, self._context)
        return split_command(template), values | dict(test_placeholders or {})

    def start_command(self, test_placeholders: Mapping[str, object] | None = None) -> None:
        self.stop_command()
        self._output_tail.clear()
        self._line_origins.clear()
        command, job, context, paths = self._command, self._job, self._context, self._paths
        self._is_test = is_test = bool(test_placeholders)
        template, values = self._get_template(test_placeholders)
        argv = expand_template(template, job.config, values, command.style, is_test=is_test)
        test_keys = find_placeholders(split_command(command.test)) if command.test else set()
        (context.folder / CONFIG_FILE).write_text(dump_yaml(job.config), encoding="utf-8")
        print(f"$ {shlex.join(argv)}")
        settings = {
            "job_pid": os.getpid(),
            "is_test": is_test,
            "resumes": command.resumes,
            "forbids_adaptation": bool(paths.unadapted_marker and paths.unadapted_marker.exists()),
            "objective": context.objective,
            "patterns": command.patterns,
            "test_metrics": command.test_metrics,
            "arguments": describe_arguments(
                template, job.config, values, command.style, is_test=is_test, test_keys=test_keys
            ),
            # The command itself may assign one, such as the rank of a LoRA adapter.
            "rank_variables": [
                name
                for name in RANK_VARIABLES
                if not any(argument.startswith(f"{name}=") for argument in argv)
            ],
            "files": self.file_log.start_command(argv, is_test=is_test),
        }
        environment = self._resources.enter_context(
            open_environment(context, paths.code_file, paths.dynamic_imports, is_test=is_test)
        )
        # Without a test command, it is the training command that evaluates the test split.
        if job.trial.phase == "final" and (values["split"] == "test" if is_test else not command.test):
            example_file = context.folder.absolute() / SCRIPT_DIRECTORY / example_scores.FILE_NAME
            environment[example_scores.PATH_VARIABLE] = str(example_file)
        self._oom_kill_count = count_oom_kills()
        self._script = ScriptProcess(
            add_bootstrap(argv, paths.code_file), environment, settings, self.deadline - time.monotonic()
        )
        self._reports = filter(None, self._read_events(self._script.events))

    def iter_reports(self, is_complete: Callable[[], bool] = lambda: True) -> Iterator[Report]:
        """Yield the running command's next reports. At its exit, raise TrialError unless it succeeded."""
        script = self._script
        assert script is not None
        try:
            for report in self._reports:
                if self._context.objective in report.metrics.keys() - self.reported_names:
                    script.validate_arguments()
                self.reported_names.update(report.metrics)
                yield report
        except TimeoutError:
            raise self.build_error(f"timeout: still running after {self._job.timeout:g} s") from None
        exit_code, handled_signals = script.exit_code or 0, script.read_handled_signals()
        self.stop_command()
        signals = handled_signals | {-exit_code, exit_code - SHELL_SIGNAL_OFFSET}
        if (exit_code or not is_complete()) and (
            count_oom_kills() > self._oom_kill_count
            or SHELL_KILL_MESSAGE.search("\n".join(self._output_tail))
        ):
            signals.add(signal.SIGKILL)  # of a descendant
        fatal_signals = TERMINATION_SIGNALS | (set() if is_complete() and not exit_code else USER_SIGNALS)
        subject = "the test command" if self._is_test else "the script"
        if number := min(signals & fatal_signals, default=None):
            error = self.build_error(f"{subject} was terminated by {signal.Signals(number).name}")
            raise TerminatedError(str(error), error.detail)
        if exit_code and COLLISION_PATTERN.search("\n".join(self._output_tail)):
            message = f"{subject} needs a port that is in use. Take it from the variable MASTER_PORT"
            raise FatalTaskError(str(self.build_error(message)))
        if exit_code > 0:
            raise self.build_error(f"{subject} exited with status {exit_code}")
        if exit_code < 0:
            raise self.build_error(f"{subject} was terminated by a signal: {signal.strsignal(-exit_code)}")

    def _read_events(self, events: Iterable[list[str] | Report]) -> Iterator[Report | None]:
        """Of the lines between two scores, only the last ones are parsed: a script may print one per step."""
        patterns = self._command.patterns
        for event in events:
            if isinstance(event, Report):
                yield self._read_message(event)
                continue
            texts = [split_redraws(line)[-1] for line in event]
            print("\n".join(texts))
            self._output_tail.extend(texts)
            for may_have_score, lines in groupby(event, key=self._may_have_score) if patterns else ():
                if may_have_score:
                    yield from map(self._read_line, lines)
                else:
                    yield parse_training_lines(list(lines), patterns)

    def _may_have_score(self, line: str) -> bool:
        return bool(self._score_filter.search(line))

    def _read_line(self, line: str) -> Report | None:
        report = parse_line(line, self._command.patterns, self._context.objective)
        names = (self._context.objective, *self._command.test_metrics)
        if report and self._line_origins and not report.metrics.keys().isdisjoint(names):
            return report.model_copy(update={"origin": self._line_origins.popleft()})
        return report

    def _read_message(self, message: Report) -> Report | None:
        if message.kind == "next_line":
            self._line_origins.append(message.origin)
        patterns = self._command.patterns
        metrics = {name: value for name, value in message.metrics.items() if name not in patterns}
        return message.model_copy(update={"metrics": metrics}) if metrics else None

    def run_test_command(self, test_placeholders: Mapping[str, object]) -> Metrics:
        """Return the last value of each metric that it reports."""
        self.start_command(test_placeholders)
        metrics = {name: value for report in self.iter_reports() for name, value in report.metrics.items()}
        if not drop_epoch_key(metrics):
            raise self.build_error(f"the test command reported no metrics. {self.get_reporting_hint()}")
        return drop_epoch_key(metrics)

    def stop_command(self) -> list[Report]:
        """Return the reports that `iter_reports` had not yielded."""
        script, self._script = self._script, None
        reports: list[Report | None] = []
        with self._resources:
            if script:
                self.deadline = time.monotonic() + script.remaining_seconds
                remaining_lines = script.stop()
                with suppress(TrialError):  # the last line may be truncated
                    reports += chain(
                        self._reports, self._read_events([remaining_lines] if remaining_lines else [])
                    )
        if script:
            self.file_log.finish_command()
        return list(filter(None, reports))

    def get_reporting_hint(self) -> str:
        if self._command.patterns:
            return "No line of the output of its rank 0 matches task.patterns"
        return "Call orchestrator.log in it, or set task.patterns"

    def build_error(self, message: str) -> TrialError:
        tail = "\n".join(self._output_tail).strip()
        if HYDRA_PARSER_ERROR.search(tail):
            message += f". {HYDRA_UPGRADE_HINT}"
        if self._command.test_metrics:  # mask test scores, since errors appear in the progress and trials.csv
            tail = NUMBER_PATTERN.sub("#", tail)
        excerpt = tail[-MAX_EXCERPT_CHARACTERS:]
        if len(tail) > MAX_EXCERPT_CHARACTERS:
            excerpt = excerpt.partition("\n")[2] or excerpt  # drop the truncated first line
        suffix = f". Last output: {excerpt}" if tail else ""
        return TrialError(message + suffix, tail)
