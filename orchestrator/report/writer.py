"""Write a run directory's tables and HTML report from its records."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from orchestrator.report import csv_tables, latex, markdown
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.best import write_best_directories
from orchestrator.report.completeness import find_incomplete_results
from orchestrator.report.csv_tables import CsvTable
from orchestrator.report.effects import build_effects_table, compute_effects
from orchestrator.report.layout import build_tables
from orchestrator.report.rank_tables import build_rank_tables, build_ranks_csv
from orchestrator.report.sampling import estimate_sampling
from orchestrator.report.sampling_tables import add_sampling_table, build_sampling_csv
from orchestrator.report.table import Table
from orchestrator.store.generated_files import write_top_level_files
from orchestrator.store.run_directory import RunDirectory

# Imported lazily, so that importing matplotlib and SciPy does not delay the first trial.
LAZY_MODULES = (
    "orchestrator.report.html",
    "scipy.special",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_pdf",
    "matplotlib.backends.backend_svg",
)


@dataclass(frozen=True)
class Report:
    analysis: RunAnalysis
    csv_tables: dict[str, CsvTable]
    tables: list[Table]  # test results, or validation results after --no-test
    complete: bool


def preload_report_modules() -> None:
    """Import `LAZY_MODULES`. Call this while idle to shorten a later `write_report`."""
    with _pause_garbage_collection():  # imports allocate many long-lived objects and little garbage
        for module_name in LAZY_MODULES:
            import_module(module_name)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _has_header(path: Path, header: str) -> bool:
    return path.is_file() and path.read_bytes().startswith(header.encode())


def write_report(run_directory: RunDirectory, analysis: RunAnalysis) -> Report:
    test = analysis.manifest.test
    effects = compute_effects(analysis)
    sampling = estimate_sampling(run_directory, analysis)
    csv_tables_by_name = {
        "results": csv_tables.build_results_table(analysis),
        "final": csv_tables.build_final_table(analysis),
        "trials": csv_tables.build_trials_table(analysis),
        "validation": csv_tables.build_validation_table(analysis),
        "comparisons": csv_tables.build_comparisons_table(analysis),
        "effects": build_effects_table(effects),
        "sampling": build_sampling_csv(sampling),
        "ranks": build_ranks_csv(analysis),
    }
    file_contents = {f"{name}.csv": table.to_csv() for name, table in csv_tables_by_name.items()}
    if not analysis.comparisons.rows:
        del file_contents["comparisons.csv"]
    # Without results, these are written only to replace the rows of an earlier version of the study.
    for name in ("effects.csv", "sampling.csv", "ranks.csv"):
        if not csv_tables_by_name[name.removesuffix(".csv")].rows and not _has_header(
            run_directory.path / name, file_contents[name]
        ):
            del file_contents[name]
    test_tables = add_sampling_table(build_tables(analysis, test=True), analysis, sampling)
    test_tables += build_rank_tables(analysis, test_tables[0])
    file_contents["results.md"] = markdown.render_tables(test_tables)
    file_contents["results.tex"] = latex.render_tables(test_tables, analysis.study.report.latex_labels)
    # After --no-test, test tables are written only to replace earlier ones, which could contradict
    # the current selection.
    should_write_test_tables = test or (run_directory.path / "results.csv").exists()
    if not should_write_test_tables:
        file_contents = {name: file_contents[name] for name in ("trials.csv", "validation.csv")}
    write_top_level_files(run_directory, file_contents)
    write_best_directories(run_directory, analysis)
    tables = test_tables if test else build_tables(analysis, test=False)
    preload_report_modules()
    from orchestrator.report.html import write_html_report

    write_html_report(run_directory, analysis, tables, csv_tables_by_name["trials"], effects)
    return Report(
        analysis, csv_tables_by_name, tables, complete=not find_incomplete_results(analysis, test=test)
    )
