"""The best/ directory: each cell's selected configs, with their final checkpoints and figures."""

from pathlib import Path

from orchestrator.base.config_values import Config
from orchestrator.base.formatting import to_file_name
from orchestrator.planning.jobs import Record
from orchestrator.planning.plan import CellPlan
from orchestrator.report.analysis import RunAnalysis
from orchestrator.store.generated_files import GeneratedFiles
from orchestrator.store.run_directory import SCRIPT_DIRECTORY, RunDirectory
from orchestrator.study.model import Cell
from orchestrator.study.yaml_writer import dump_yaml


def get_best_directory(run_directory: RunDirectory, cell: Cell) -> Path:
    parts = (to_file_name(part) for part in (cell.arm, cell.dataset) if part)
    return run_directory.path.joinpath("best", *parts)


def write_best_directories(run_directory: RunDirectory, analysis: RunAnalysis) -> None:
    for plan in analysis.plan.cells.values():
        _write_best_directory(run_directory, plan)


def _write_best_directory(run_directory: RunDirectory, plan: CellPlan) -> None:
    directory = get_best_directory(run_directory, plan.cell)
    files: dict[Path, bytes | Path] = {}
    source_roots: dict[Path, Path] = {}  # each with the path of its copy
    runs_by_seed = {run.trial.seed: run for run in plan.final_records}
    for index, (selected, seeds) in enumerate(zip(plan.selected_configs, plan.seeds_by_config, strict=True)):
        if selected.params is None:
            continue
        config_directory = directory / f"replicate-{index}" if len(plan.selected_configs) > 1 else directory
        runs = [runs_by_seed[seed] for seed in seeds if seed in runs_by_seed]
        for name, content in _collect_yaml_files(plan.cell.build_config(selected.params), runs).items():
            files[config_directory / name] = content
        for trial in (run.trial for run in runs if run.status == "complete"):
            run_directory.validate_checkpoint_file(trial)
            seed_path = config_directory / f"seed-{trial.seed}"
            source_roots |= {
                run_directory.get_checkpoint_file(trial): seed_path.with_suffix(".pt"),
                run_directory.get_figure_directory(trial): directory / "figures",
                run_directory.get_trial_directory(trial) / SCRIPT_DIRECTORY: seed_path,
            }
    for root, target in source_roots.items():
        for source in (root, *root.glob("**/*")):
            if source.is_file() and not source.is_symlink():
                files[target / source.relative_to(root)] = source
    # If a current run's files were deleted to free space, their copies are the only ones.
    missing_roots = [root for root in source_roots if not root.exists()]
    generated_files = GeneratedFiles(run_directory, directory)
    if not generated_files.has_index:
        _remove_hard_links(run_directory, directory, plan.cell)
        if len(plan.selected_configs) > 1 and (directory / "config.yaml").exists():  # from format 1
            run_directory.move_to_replaced(directory / "config.yaml")
    generated_files.publish(files, is_retained=lambda source: any(map(source.is_relative_to, missing_roots)))


def _collect_yaml_files(selected_config: Config, runs: list[Record]) -> dict[str, bytes]:
    # After `--accept-change`, the config that was trained may differ from the current study.
    texts = {f"seed-{run.trial.seed}.yaml": dump_yaml(run.config) for run in runs if run.config is not None}
    first_text = next(iter(texts.values()), dump_yaml(selected_config))
    texts = {"config.yaml": first_text} | {name: text for name, text in texts.items() if text != first_text}
    if decisions := [run.decisions for run in runs if run.decisions]:
        texts["decisions.yaml"] = dump_yaml(decisions[-1])
    return {name: text.encode() for name, text in texts.items()}


def _remove_hard_links(run_directory: RunDirectory, directory: Path, cell: Cell) -> None:
    """Format 1 allows unindexed hard links in `directory`, which may be of an earlier selection."""
    if links := [path for path in directory.glob("**/*") if path.is_file() and path.lstat().st_nlink > 1]:
        roots = (run_directory.path / name / cell.id for name in ("trials", "state/checkpoints"))
        source_inodes = {source.lstat().st_ino for root in roots for source in root.glob("**/*")}
        for path in links:
            if path.lstat().st_ino in source_inodes:
                path.unlink()
