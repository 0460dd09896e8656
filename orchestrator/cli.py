"""The command-line interface. Commands import lazily, so that `--help` and `status` start quickly."""

import io
import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.base.errors import InputError, RunError
from orchestrator.base.formatting import format_resume_command

app = typer.Typer(
    help="From one YAML study to the paper's table.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyFile = Annotated[
    Path,
    typer.Argument(
        metavar="STUDY", help="The study's YAML file, or the name of a shipped study, such as nri."
    ),
]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run directory, such as runs/nri.")]
ProfileOptions = Annotated[
    list[str] | None, typer.Option("--profile", metavar="NAME", help="Apply one of the study's profiles.")
]
OverrideOptions = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key of the study with a YAML value."),
]


def _interrupt_on_signals() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)


@contextmanager
def _exit_on_error(interrupt_message: str = "Interrupted.") -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        print(f"error: {error}".rstrip(), file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        print(interrupt_message, file=sys.stderr)
        raise typer.Exit(130) from None


@app.command()
def run(
    study: StudyFile,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run directory. Default: runs/<name>[-<profile>].")
    ] = None,
    profile: ProfileOptions = None,
    overrides: OverrideOptions = None,
    executor: Annotated[
        str | None,
        typer.Option(
            metavar="ray|local",
            help="Run jobs on Ray Tune, or as local processes, which start faster. The results are "
            "identical. Default: $ORCHESTRATOR_EXECUTOR if set, otherwise ray.",
        ),
    ] = None,
    slots: Annotated[
        int | None,
        typer.Option(metavar="N", help="The maximum number of concurrent jobs. Default: as many as fit."),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option("--address", metavar="ADDRESS", help="Join a Ray cluster: auto or HOST:PORT."),
    ] = None,
    no_dashboard: Annotated[
        bool, typer.Option("--no-dashboard", help="Do not start Ray's dashboard.")
    ] = False,
    no_test: Annotated[
        bool, typer.Option("--no-test", help="Stop after selection, without reading the test split.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Archive the existing run directory and start a new run.")
    ] = False,
    accept_change: Annotated[
        str | None,
        typer.Option(
            metavar="REASON", help="Keep the stored trials although the code, data or settings changed."
        ),
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Resume failed trials with the same hyperparameters.")
    ] = False,
    retrain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ARM", help="Archive this arm's training runs and train it again, as after a fix."
        ),
    ] = None,
    cache_from: Annotated[
        list[Path] | None,
        typer.Option(metavar="RUN", help="Reuse the identical training runs of this run directory."),
    ] = None,
    max_time: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Stop training after this time, such as 8h. Rerun to resume."),
    ] = None,
) -> None:
    """Tune each arm, select on validation, test once and write the tables. Rerun to resume."""
    _interrupt_on_signals()
    resume_command = format_resume_command(fresh, retrain or [])
    with _exit_on_error(
        f"Interrupted. {resume_command} resumes each trial from its last checkpoint; "
        "`report` shows the results so far."
    ):
        from orchestrator.commands.progress.display import Display
        from orchestrator.commands.run import run_study
        from orchestrator.commands.run_setup import RunOptions, compute_deadline
        from orchestrator.execution.executor import ExecutorOptions
        from orchestrator.report.terminal import print_tables
        from orchestrator.study.loader import load_study

        display, deadline = Display(), compute_deadline(max_time)
        output_directory, run_report = run_study(
            load_study(study, profile or [], overrides or []),
            out,
            RunOptions(
                profile or [],
                not no_test,
                fresh,
                accept_change,
                retry_failed,
                retrain or [],
                cache_from or [],
                deadline,
            ),
            ExecutorOptions(executor, slots, address, not no_dashboard),
            display,
        )
        print_tables(run_report.tables)
        display.print_message(f"The tables are in {output_directory}; open report.html there.")
    raise typer.Exit(0 if run_report.complete else 1)


@app.command()
def check(
    study: StudyFile,
    profile: ProfileOptions = None,
    overrides: OverrideOptions = None,
    smoke: Annotated[
        bool,
        typer.Option(
            "--smoke",
            help="Also train each arm briefly in this process, and test that its state can be restored.",
        ),
    ] = False,
) -> None:
    """Validate a study and print its plan."""
    with _exit_on_error():
        from orchestrator.commands.check import format_plan
        from orchestrator.study.loader import load_study
        from orchestrator.tasks.registry import get_adapter

        loaded = load_study(study, profile or [], overrides or [])
        inspection = get_adapter(loaded.study.task).inspect_task(loaded)
        print(format_plan(loaded.study, inspection.data_notes, test=inspection.has_test))
        for note in loaded.notes + inspection.notes:
            print(f"Note: {note}", file=sys.stderr)
        if smoke:
            from orchestrator.commands.smoke import run_smoke_tests

            raise typer.Exit(0 if run_smoke_tests(loaded, inspection) else 1)


@app.command()
def status(run_path: RunPath) -> None:
    """Show the progress of an active or stopped run."""
    with _exit_on_error():
        from orchestrator.commands.status import print_status
        from orchestrator.store.run_directory import RunDirectory

        print_status(RunDirectory(run_path.expanduser()))


@app.command()
def report(run_path: RunPath) -> None:
    """Regenerate a run's tables and HTML report from its records."""
    with _exit_on_error():
        from orchestrator.report.analysis import RunAnalysis
        from orchestrator.report.terminal import print_tables
        from orchestrator.report.writer import write_report
        from orchestrator.store.run_directory import RunDirectory

        run_directory = RunDirectory(run_path.expanduser())
        try:
            run_report = write_report(run_directory, RunAnalysis.from_directory(run_directory))
        except OSError as error:
            raise RunError(f"{run_path}: cannot write the tables: {error.strerror}.") from None
        print_tables(run_report.tables)
    raise typer.Exit(0 if run_report.complete else 1)


@app.command()
def evaluate(
    run_path: RunPath,
    figures: Annotated[
        bool, typer.Option("--figures", help="Redraw the task's figures instead of evaluating.")
    ] = False,
) -> None:
    """Re-evaluate the saved final models with the task's current code, such as after adding a metric."""
    with _exit_on_error():
        from orchestrator.commands.evaluate import evaluate_run
        from orchestrator.commands.progress.display import Display
        from orchestrator.report.terminal import print_tables

        run_report = evaluate_run(run_path, Display(), figures=figures)
        print_tables(run_report.tables)
    raise typer.Exit(0 if run_report.complete else 1)


@app.command()
def export(run_path: RunPath) -> None:
    """Export a run's trials for optuna-dashboard, and its learning curves for TensorBoard."""
    with _exit_on_error():
        from orchestrator.commands.export import export_run

        print(*export_run(run_path), sep="\n")


@app.command()
def clean(
    run_path: RunPath,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
) -> None:
    """Remove the files of a run's unselected search trials. Logs and records are kept."""
    with _exit_on_error():
        from orchestrator.commands.clean import clean_run

        print(*clean_run(run_path, dry_run=dry_run), sep="\n")


@app.command()
def new(
    name: Annotated[Path, typer.Argument(metavar="NAME", help="The directory to create.")],
    script: Annotated[
        bool, typer.Option("--script", help="Create a training script instead of a task class.")
    ] = False,
) -> None:
    """Create a directory with a starter task and its study."""
    with _exit_on_error():
        from orchestrator.commands.new import write_starter

        files = write_starter(name, "script" if script else "task")
        study = shlex.quote(str(name / "study.yaml"))
        print(f"Wrote {', '.join(map(str, files))}. Next:")
        print(f"  {_get_program_name()} check {study} --smoke\n  {_get_program_name()} run {study}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of the study file, for completion in an editor."""
    from orchestrator.study.json_schema import build_study_schema

    print(build_study_schema())


def _get_program_name() -> str:
    return "orchestrator" if Path(sys.argv[0]).name == "orchestrator" else "python -m orchestrator"


def main() -> None:
    if sys.argv[1:2] == ["evaluate"] and os.environ.get("PYTHONHASHSEED") != "0":
        # Match the workers' hash seed, so that sets of strings iterate in the same order as in training.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name=_get_program_name())
