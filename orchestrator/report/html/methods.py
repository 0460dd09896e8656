"""A one-paragraph description of the study's methods, for a paper's appendix."""

from collections import defaultdict

from orchestrator.base.config_values import format_value
from orchestrator.base.formatting import format_count, format_range
from orchestrator.planning import seeds
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.captions import describe_procedure, describe_reuse, format_cell_names
from orchestrator.report.significance_notes import describe_correction, describe_reference
from orchestrator.report.software import (
    describe_commits,
    describe_machines,
    describe_software,
    format_versions,
)
from orchestrator.report.table_warnings import collect_warnings
from orchestrator.study.model import Cell, Study
from orchestrator.study.space import Parameter

TOOL_NAMES = {"ray": "Ray Tune", "optuna": "Optuna"}


def describe_methods(analysis: RunAnalysis) -> str:
    study, manifest = analysis.study, analysis.manifest
    final_seeds = format_range(seeds.get_final_seeds(study.seed, study.final.seeds))
    has_test_results = manifest.test and any(analysis.tested_runs.values())
    sentences = [
        *_describe_search_spaces(study),
        *describe_procedure(analysis),
        "Test scores come from training each arm's selection on "
        f"{format_count(study.final.seeds, 'fresh seed')} ({final_seeds}), "
        "after every selection had been made."
        if has_test_results
        else "No test score is reported.",
        *manifest.captions,
        *_describe_statistics(analysis, test=has_test_results),
        _describe_compute(analysis),
        *describe_software(manifest, analysis.records),
        *describe_commits(analysis.records),
        *describe_reuse(analysis.records),
        *collect_warnings(analysis, [], test=manifest.test),
    ]
    return " ".join(sentences)


def _describe_search_spaces(study: Study) -> list[str]:
    searched_cells = [cell for cell in study.cells if cell.trials]
    cells_by_range: dict[str, list[Cell]] = defaultdict(list)
    for cell in searched_cells:
        for parameter in cell.space.parameters:
            cells_by_range[_describe_range(parameter)].append(cell)
    ranges_by_cell_names = defaultdict(list)
    for description, cells in cells_by_range.items():
        cell_names = "" if len(cells) == len(searched_cells) else format_cell_names(cells, searched_cells)
        ranges_by_cell_names[cell_names].append(description)
    return [
        f"For {cell_names}, we tuned {'; '.join(range_descriptions)}."
        if cell_names
        else f"On the validation split, we tuned {'; '.join(range_descriptions)}."
        for cell_names, range_descriptions in sorted(
            ranges_by_cell_names.items(), key=lambda item: bool(item[0])
        )
    ]


def _describe_range(parameter: Parameter) -> str:
    if parameter.kind == "choice":
        description = "{" + ", ".join(map(format_value, parameter.choices)) + "}"
    else:
        qualifiers = ["integer"] * (parameter.kind == "integer") + ["log scale"] * parameter.log
        qualifiers += [f"step {parameter.step}"] if parameter.step else []
        description = f"[{parameter.low}, {parameter.high}]" + (
            f" ({', '.join(qualifiers)})" if qualifiers else ""
        )
    conditions = " and ".join(
        f"{key} is {' or '.join(map(format_value, values))}" for key, values in parameter.when.items()
    )
    return f"{parameter.key} in {description}" + (f", where {conditions}" if conditions else "")


def _describe_statistics(analysis: RunAnalysis, *, test: bool) -> list[str]:
    study = analysis.study
    if not test or study.final.seeds == 1:
        return []
    sentences = ["We report the mean and the sample standard deviation over these seeds."]
    tests = [
        test for by_metric in analysis.arm_tests.values() for test in by_metric.values() if test.p is not None
    ]
    if tests:
        arms = ", ".join(study.report.comparison_family) or "each arm"
        units = " or ".join(sorted({f"{test.design.unit_name}s" for test in tests}))
        sentences.append(
            f"We compare {arms} with {describe_reference(analysis)} "
            f"by a paired t-test over {units}, {describe_correction(analysis)}."
        )
    if any(test.design.variance_source == "search" for test in tests):
        sentences.append(
            "A replicate is an independent search together with the seeds that train its selection."
        )
    if not all(test.design.covers_arms for test in tests):
        sentences.append(
            "Where the seeds share one search, this compares the selected configurations and not the arms."
        )
    if margins := study.report.equivalence_margin:
        listed_margins = ", ".join(f"{margin:g} in {metric}" for metric, margin in margins.items())
        sentences.append(f"We test equivalence by two one-sided t-tests, with a margin of {listed_margins}.")
    return sentences


def _describe_compute(analysis: RunAnalysis) -> str:
    manifest, hours = analysis.manifest, sum(record.seconds for record in analysis.records) / 3600
    gpu_hours = sum(record.seconds for record in analysis.records if record.device == "cuda") / 3600
    machines = describe_machines(manifest, analysis.records)
    tools = {TOOL_NAMES.get(name, name): versions for name, versions in manifest.tool_versions.items()}
    return (
        f"In total, {format_count(len(analysis.records), 'training run')} "
        f"took {_format_hours(hours)} hours of compute"
        + (f", {_format_hours(gpu_hours)} of them on a GPU or a fraction of one" if gpu_hours else "")
        + (f", on {machines}" if machines else "")
        + (f", scheduled by {format_versions(tools)}." if tools else ".")
    )


def _format_hours(hours: float) -> str:
    return "under 0.01" if hours < 0.01 else f"{hours:,.0f}" if hours >= 100 else f"{hours:.2f}"
