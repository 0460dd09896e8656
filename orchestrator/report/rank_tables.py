"""The comparison across datasets, as ranks.csv and as a table."""

from collections.abc import Iterator
from dataclasses import astuple

from orchestrator.base.formatting import format_count
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.arm_tests import measure_difference
from orchestrator.report.csv_tables import CsvTable
from orchestrator.report.designs import build_design
from orchestrator.report.layout import get_metric_direction
from orchestrator.report.ranks import MIN_DATASETS_FOR_TEST, Ranking, rank_arms
from orchestrator.report.significance_notes import describe_criterion
from orchestrator.report.statistics import SIGNIFICANCE_LEVEL
from orchestrator.report.table import Column, Entry, Table
from orchestrator.study.model import AVERAGE_GROUP, format_cell_id

CSV_COLUMNS = [
    "metric",
    "arm",
    "datasets",
    "reference",
    "mean_rank",
    "wins",
    "better",
    "worse",
    "p_value",
    "significant",
]


def _iter_rankings(analysis: RunAnalysis) -> Iterator[tuple[str, int, dict[str, Ranking]]]:
    """Yield each ranked metric, the number of datasets that every arm has finished, and the ranks."""
    study = analysis.study
    for metric in analysis.test_metrics if len(study.arms) > 1 else ():
        if not (direction := get_metric_direction(study, metric)) or metric not in (
            study.report.metrics or [study.objective.metric]
        ):
            continue
        datasets = [
            dataset
            for dataset in study.datasets
            if all(
                analysis.test_estimates[cell_id][metric].mean is not None
                and not analysis.is_partial(cell_id, test=True)
                for cell_id in (format_cell_id(arm, dataset) for arm in study.arms)
            )
        ]
        if len(datasets) > 1:
            yield (
                metric,
                len(datasets),
                _rank_metric(analysis, metric, 1 if direction == "min" else -1, datasets),
            )


def _rank_metric(analysis: RunAnalysis, metric: str, sign: int, datasets: list[str]) -> dict[str, Ranking]:
    study, reference = analysis.study, analysis.overall_reference

    def get_differences(arm: str) -> list[list[float]]:
        assert reference is not None
        design = build_design(study, [arm, reference], AVERAGE_GROUP)
        if len(design.seed_groups) < 2:
            return []
        scores = (
            [analysis.get_scores_by_seed(name, dataset, metric) for name in (arm, reference)]
            for dataset in datasets
        )
        return [
            [sign * value for value in measure_difference(own, other, design).differences]
            for own, other in scores
        ]

    losses = {
        arm: [
            sign * (analysis.test_estimates[format_cell_id(arm, dataset)][metric].mean or 0.0)
            for dataset in datasets
        ]
        for arm in study.arms
    }
    is_selected = study.report.baseline is None
    return rank_arms(
        losses,
        reference,
        analysis.tested_arms,
        is_reference_selected=is_selected,
        get_differences=get_differences,
    )


def _is_tested(analysis: RunAnalysis, arm: str, ranking: Ranking) -> bool:
    arms = [arm, analysis.overall_reference or arm]
    return ranking.p is not None and build_design(analysis.study, arms, AVERAGE_GROUP).covers_arms


def _has_star(analysis: RunAnalysis, arm: str, ranking: Ranking) -> bool:
    return _is_tested(analysis, arm, ranking) and (ranking.p or 0.0) < SIGNIFICANCE_LEVEL


def build_ranks_csv(analysis: RunAnalysis) -> CsvTable:
    rows = [
        [
            metric,
            arm,
            dataset_count,
            analysis.overall_reference,
            *astuple(ranking),
            _has_star(analysis, arm, ranking),
        ]
        for metric, dataset_count, rankings in _iter_rankings(analysis)
        for arm, ranking in rankings.items()
    ]
    return CsvTable(CSV_COLUMNS, rows)


def build_rank_tables(analysis: RunAnalysis, main_table: Table) -> list[Table]:
    study, reference = analysis.study, analysis.overall_reference
    columns, dataset_counts = [], {}
    tested_states = set()  # of the arms that have a p-value
    for metric, dataset_count, rankings in _iter_rankings(analysis):
        dataset_counts[metric] = dataset_count
        best_rank = min(ranking.mean_rank for ranking in rankings.values())
        tested_states |= {
            _is_tested(analysis, arm, item) for arm, item in rankings.items() if item.p is not None
        }
        entries: list[Entry | None] = [
            Entry(
                f"{item.mean_rank:.2f}",
                is_best=item.mean_rank == best_rank,
                is_significant=_has_star(analysis, arm, item),
            )
            for arm, item in rankings.items()
        ]
        columns.append(Column(metric, "mean rank", "min", 0, entries))
        columns.append(
            Column(metric, "wins", "max", 0, [Entry(str(item.wins)) for item in rankings.values()])
        )
    if not columns:
        return []
    caption = [
        f"Each arm's mean rank over {format_count(len(study.datasets), 'dataset')} by its mean test "
        "score, and the number of datasets on which no arm is better.",
        *(
            f"{metric} covers only the {count} datasets on which every arm has a complete result."
            for metric, count in dataset_counts.items()
            if count < len(study.datasets)
        ),
        "Bold: best mean rank.",
    ]
    if True in tested_states:
        caption.append(
            f"*: differs from {reference} (sign test over datasets, and paired t-test over replicates or "
            f"seeds if there are several; {describe_criterion(analysis)})."
        )
    if False in tested_states:
        caption.append(
            "An arm with one search for each dataset has no star. To test it, set search.replicates."
        )
    if max(dataset_counts.values()) < MIN_DATASETS_FOR_TEST:
        caption.append(f"A test across datasets needs at least {MIN_DATASETS_FOR_TEST}.")
    name, varied_values = f"{study.name} across datasets", main_table.varied_values
    return [
        Table(name, study.arms, set(), columns, caption, main_table.warnings, varied_values=varied_values)
    ]
