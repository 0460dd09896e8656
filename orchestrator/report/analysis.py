"""A run's results, aggregated once and shared by every table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

from orchestrator.base.metrics import Metrics
from orchestrator.planning.jobs import Record, Trial
from orchestrator.planning.plan import Plan
from orchestrator.planning.selection import compute_mean_score
from orchestrator.report.anomalies import find_seed_independent_metrics
from orchestrator.report.arm_tests import ArmTest, run_arm_tests
from orchestrator.report.comparisons import (
    Comparisons,
    Row,
    RunPairs,
    compute_pair_digest,
    pair_runs_with_baseline,
)
from orchestrator.report.designs import build_design
from orchestrator.report.ranks import compute_mean_ranks
from orchestrator.report.statistics import (
    Estimate,
    ScoresBySeed,
    compute_estimate,
    compute_strict_mean,
)
from orchestrator.store.evaluations import Evaluation, get_training_run_id, read_evaluations
from orchestrator.store.manifest import Manifest, read_manifest
from orchestrator.store.run_directory import RunDirectory
from orchestrator.store.selection_log import (
    SampleSize,
    count_tested_selections,
    get_sample_size,
    has_added_searches,
    read_tested_sample_sizes,
)
from orchestrator.study.model import AVERAGE_GROUP, Study, format_cell_id

EstimatesByCell = dict[str, dict[str, Estimate]]  # keyed by cell ID, then by metric


@dataclass(frozen=True)
class RunAnalysis:
    manifest: Manifest
    records: list[Record]
    tested_selection_count: int
    comparisons: Comparisons
    evaluations: list[Evaluation]
    logged_sample_sizes: list[SampleSize] = field(default_factory=list)  # of the tested selections
    has_added_searches: bool = False  # to a cell that had been tested

    @classmethod
    def from_directory(cls, run_directory: RunDirectory) -> RunAnalysis:
        manifest = read_manifest(run_directory)
        records = [record for record in run_directory.read_records() if not record.retry_pending]
        evaluations = read_evaluations(run_directory)
        for evaluation in evaluations:
            records = list(map(evaluation.apply_to, records))
        selection_count = count_tested_selections(run_directory)
        sample_sizes = read_tested_sample_sizes(run_directory, manifest, records)
        return cls(
            manifest,
            records,
            selection_count,
            Comparisons.read(run_directory),
            evaluations,
            sample_sizes,
            has_added_searches(run_directory),
        )

    @property
    def study(self) -> Study:
        return self.manifest.study

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.study, self.records)

    @cached_property
    def tested_sample_sizes(self) -> list[SampleSize]:
        """The distinct pairs of `final.seeds` and the highest search count that were tested, oldest first."""
        # The current pair is not logged if all of its final runs had been tested under earlier ones.
        is_tested = self.plan.is_finished and any(self.tested_runs.values())
        inherited = [
            size
            for record in self.records
            if record.provenance
            for size in record.provenance.earlier_sample_sizes
        ]
        return list(
            dict.fromkeys(inherited + self.logged_sample_sizes + [get_sample_size(self.study)] * is_tested)
        )

    @cached_property
    def final_trials(self) -> dict[str, Trial]:
        """The plan's final trials, by key. Unlike a record's, their replicate and number are current."""
        return {trial.key: trial for plan in self.plan.cells.values() for trial in plan.final_trials}

    @cached_property
    def final_runs(self) -> dict[str, list[Record]]:
        """The final runs of each cell's currently selected configs, in seed order."""
        return {cell_id: plan.final_records for cell_id, plan in self.plan.cells.items()}

    @cached_property
    def complete_final_runs(self) -> dict[str, list[Record]]:
        return {
            cell_id: [run for run in runs if run.status == "complete"]
            for cell_id, runs in self.final_runs.items()
        }

    @cached_property
    def tested_runs(self) -> dict[str, list[Record]]:
        return {
            cell_id: [run for run in runs if run.test is not None]
            for cell_id, runs in self.final_runs.items()
        }

    @cached_property
    def validation_runs(self) -> dict[str, list[Record]]:
        """The runs that give each cell's validation score: its selection runs if any, else its final runs."""
        return {
            cell_id: [run for selected in plan.selected_configs for run in selected.validation_records]
            or self.complete_final_runs[cell_id]
            for cell_id, plan in self.plan.cells.items()
        }

    @cached_property
    def baseline_pairs(self) -> dict[str, RunPairs]:
        return pair_runs_with_baseline(self.study, self.tested_runs)

    @property
    def code_version(self) -> dict[str, str]:
        return self.manifest.code | {evaluation.time: evaluation.code for evaluation in self.evaluations}

    @cached_property
    def metric_descriptions(self) -> dict[str, str]:
        """The description that the task provides for each metric."""
        return self.manifest.metrics | {
            metric: description
            for evaluation in self.evaluations
            for metric, description in evaluation.metrics.items()
        }

    @cached_property
    def pair_digests(self) -> dict[str, str]:
        return {
            cell_id: compute_pair_digest(pairs, self.code_version)
            for cell_id, pairs in self.baseline_pairs.items()
        }

    @cached_property
    def comparison_rows(self) -> dict[str, Row]:
        """The stored comparison rows whose digest matches the current final runs."""
        rows = self.comparisons.rows
        return {cell_id: rows[digest] for cell_id, digest in self.pair_digests.items() if digest in rows}

    @cached_property
    def comparison_columns(self) -> list[str]:
        return _collect_unique_names(self.comparison_rows.values())

    @cached_property
    def test_metrics(self) -> list[str]:
        return _collect_unique_names(run.test or {} for runs in self.tested_runs.values() for run in runs)

    @cached_property
    def validation_metrics(self) -> list[str]:
        run_metrics = (run.validation for runs in self.validation_runs.values() for run in runs)
        return _collect_unique_names([{self.study.objective.metric: None}, *run_metrics])

    @cached_property
    def test_scores(self) -> dict[str, dict[int, Metrics]]:
        """The test metrics of each cell by seed, plus each arm's average if `report.average` is set."""
        scores = {
            cell_id: {
                run.trial.seed: (run.test or {})
                | dict.fromkeys(self._find_stale_metrics(run) if self.stale_metrics else ())
                for run in runs
            }
            for cell_id, runs in self.tested_runs.items()
        }
        for arm in self.study.arms if self.study.groups != self.study.datasets else ():
            dataset_scores = [scores[format_cell_id(arm, dataset)] for dataset in self.study.datasets]
            scores[format_cell_id(arm, AVERAGE_GROUP)] = {
                seed: {
                    metric: compute_strict_mean([by_seed[seed].get(metric) for by_seed in dataset_scores])
                    for metric in self.test_metrics
                }
                for seed in dataset_scores[0]
                if all(seed in by_seed for by_seed in dataset_scores)
            }
        return scores

    def _find_stale_metrics(self, run: Record) -> list[str]:
        """Return the metrics that `evaluate` added or changed, unless its last call included `run`.

        A run that was not re-evaluated may have used an earlier definition of these metrics.
        """
        if not self.evaluations or get_training_run_id(run) in self.evaluations[-1].scores:
            return []
        return [
            metric for evaluation in self.evaluations for metric in (*evaluation.added, *evaluation.changed)
        ]

    @cached_property
    def stale_metrics(self) -> list[str]:
        runs = [run for cell_runs in self.tested_runs.values() for run in cell_runs]
        has_reevaluated_run = any(
            get_training_run_id(run) in evaluation.scores for evaluation in self.evaluations for run in runs
        )
        return _collect_unique_names(map(self._find_stale_metrics, runs)) if has_reevaluated_run else []

    def get_scores_by_seed(self, arm: str, group: str, metric: str) -> ScoresBySeed:
        cell_scores = self.test_scores[format_cell_id(arm, group)]
        return {seed: metrics.get(metric) for seed, metrics in cell_scores.items()}

    @cached_property
    def seed_independent_metrics(self) -> dict[str, set[str]]:
        return {
            cell_id: find_seed_independent_metrics(
                runs, self.plan.cells[cell_id].search_records if self._is_replicated(cell_id) else []
            )
            for cell_id, runs in self.tested_runs.items()
        }

    def _is_replicated(self, cell_id: str) -> bool:
        return len(self.plan.cells[cell_id].searches) > 1

    def ignores_seed(self, arm: str, group: str, metric: str) -> bool:
        """Return whether the seeds are repetitions of one training run, and so no sample of `metric`."""
        datasets = [group] if group in self.study.datasets else self.study.datasets
        return all(metric in self.seed_independent_metrics[format_cell_id(arm, name)] for name in datasets)

    @property
    def tested_arms(self) -> list[str]:
        return self.study.report.comparison_family or self.study.arms

    @cached_property
    def reference_arms(self) -> dict[str, str | None]:
        """The arm that the others are compared with, by dataset and for the average."""
        study, references = self.study, {}
        for group in study.groups:
            is_per_dataset = study.report.baseline is None and group in study.datasets
            references[group] = self._select_reference([group]) if is_per_dataset else self.overall_reference
        return references

    @cached_property
    def overall_reference(self) -> str | None:
        """The baseline, or else the arm with the best mean rank on validation across the datasets."""
        return self.study.report.baseline or self._select_reference(self.study.datasets)

    def _select_reference(self, datasets: Sequence[str]) -> str | None:
        """An arm without a test score cannot be compared with. One that lacks some seeds can."""
        metric = self.study.objective.metric
        losses = {}
        for arm in self.tested_arms:
            cell_ids = [format_cell_id(arm, dataset) for dataset in datasets]
            if all(
                (runs := self.tested_runs[cell_id])
                and None not in ((run.test or {}).get(metric, 0.0) for run in runs)
                for cell_id in cell_ids
            ):
                losses[arm] = [self._compute_loss(self.tested_runs[cell_id]) for cell_id in cell_ids]
        if len(losses) < 2:
            return None
        ranks = compute_mean_ranks(losses)
        return min(ranks, key=ranks.__getitem__)

    @cached_property
    def arm_tests(self) -> dict[str, dict[str, ArmTest]]:
        """By cell ID, then by metric. A group without a reference has none."""
        study, margins = self.study, self.study.report.equivalence_margin
        tests: dict[str, dict[str, ArmTest]] = {cell_id: {} for cell_id in self.test_scores}
        for group, reference in self.reference_arms.items():
            if reference is None:
                continue
            designs = {arm: build_design(study, [arm, reference], group) for arm in study.arms}
            for metric in self.test_metrics:
                tests_by_arm = run_arm_tests(
                    {arm: self.get_scores_by_seed(arm, group, metric) for arm in study.arms},
                    reference,
                    designs,
                    family=self.tested_arms,
                    untestable_arms={arm for arm in study.arms if self.ignores_seed(arm, group, metric)},
                    margin=margins.get(metric, margins.get(metric.rpartition("/")[2])),
                    is_reference_selected=study.report.baseline is None,
                )
                for arm, test in tests_by_arm.items():
                    tests[format_cell_id(arm, group)][metric] = test
        return tests

    @cached_property
    def test_estimates(self) -> EstimatesByCell:
        estimates: EstimatesByCell = {cell_id: {} for cell_id in self.test_scores}
        for group, arm in product(self.study.groups, self.study.arms):
            cell_id, design = format_cell_id(arm, group), build_design(self.study, [arm], group)
            for metric in self.test_metrics:
                estimate = compute_estimate(self.get_scores_by_seed(arm, group, metric), design.seed_groups)
                if test := self.arm_tests[cell_id].get(metric):
                    estimate = replace(estimate, delta=test.delta, p=test.p)
                estimates[cell_id][metric] = estimate
        return estimates

    @cached_property
    def validation_estimates(self) -> EstimatesByCell:
        return {
            cell_id: {
                metric: compute_estimate({run.trial.seed: run.validation.get(metric) for run in runs})
                for metric in self.validation_metrics
            }
            for cell_id, runs in self.validation_runs.items()
        }

    @cached_property
    def best_validation_cells(self) -> set[str]:
        """The IDs of the cells with the best validation score on each dataset."""
        best_cells: set[str] = set()
        for dataset in self.study.datasets:
            cell_ids = [format_cell_id(arm, dataset) for arm in self.study.arms]
            candidate_ids = [cell_id for cell_id in cell_ids if self.validation_runs[cell_id]]
            losses = {
                cell_id: self._compute_loss(runs)
                for cell_id in candidate_ids
                if (runs := self._get_ranked_runs(cell_id))
            }
            min_loss = min(losses.values(), default=None) if len(candidate_ids) > 1 else None
            best_cells.update(cell_id for cell_id, loss in losses.items() if loss == min_loss)
        return best_cells

    def _get_ranked_runs(self, cell_id: str) -> list[Record]:
        """The score that won a selection is optimistic, so it stands in only without final seeds."""
        if not self.manifest.test:
            return [] if self.is_partial(cell_id, test=False) else self.validation_runs[cell_id]
        if self._lacks_final_seeds(cell_id):
            return []
        return self.complete_final_runs[cell_id] or self.validation_runs[cell_id]

    def _compute_loss(self, runs: Sequence[Record]) -> float:
        return self.study.objective.compute_loss(compute_mean_score(runs) or 0.0)

    def _lacks_final_seeds(self, cell_id: str) -> bool:
        """The mean of the seeds that have survived is biased. With --no-test, there may be none at all."""
        runs = self.final_runs[cell_id]
        has_too_few = bool(runs) and len(self.complete_final_runs[cell_id]) < self.study.final.seeds
        return has_too_few or self._has_failed_search(cell_id)

    def _has_failed_search(self, cell_id: str) -> bool:
        return any(selected.params is None for selected in self.plan.cells[cell_id].selected_configs)

    def is_partial(self, cell_id: str, *, test: bool) -> bool:
        if test:
            return len(self.test_scores[cell_id]) < self.study.final.seeds
        if self.validation_runs[cell_id][0].trial.phase == "final":
            return self._lacks_final_seeds(cell_id)
        return self._has_failed_search(cell_id)


def _collect_unique_names(name_groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in name_groups for name in names))
