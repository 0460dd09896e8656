"""The resolved study, with one cell for each pair of an arm and a dataset."""

from functools import cached_property
from typing import Any

from orchestrator.base.config_values import (
    Config,
    FrozenModel,
    Params,
    Value,
    lookup_key,
    merge_values,
    nest_value,
)
from orchestrator.base.formatting import to_file_name
from orchestrator.study.schema import (
    Budget,
    Command,
    Final,
    Objective,
    PublishedScore,
    Report,
    Retention,
    Select,
)
from orchestrator.study.space import Space

AVERAGE_GROUP = "average"
TPE_STARTUP_TRIALS = 4  # with fewer results, TPE samples at random
GRACE_DIVISOR = 10  # by default, no trial is pruned in the first tenth of its training


def format_cell_id(arm: str, dataset: str) -> str:
    return f"{to_file_name(arm)}@{to_file_name(dataset)}" if dataset else to_file_name(arm)


def format_cell_label(arm: str, dataset: str) -> str:
    return f"{arm} on {dataset}" if dataset else arm


class Cell(Budget):
    arm: str
    dataset: str  # empty if the study defines no datasets
    config: Config
    space: Space
    pinned: Config  # the values that the arm sets, applied after the sampled parameters
    reuse: str | None  # the arm whose search supplies the parameters
    has_groups: bool = False  # whether a key may have both a value and nested keys
    has_fractional_epochs: bool = False  # whether the task may be evaluated within an epoch
    is_epochs_default: bool = False  # if so, such a task may decide how long it trains

    @cached_property
    def id(self) -> str:
        return format_cell_id(self.arm, self.dataset)

    @property
    def label(self) -> str:
        return format_cell_label(self.arm, self.dataset)

    @cached_property
    def trials(self) -> int:
        """The number of search trials: at most the size of the space, and 0 if it has a single point."""
        size = self.space.size
        return 0 if size == 1 else min(self.search.trials, size or self.search.trials)

    @property
    def sampler(self) -> str:
        if self.search.sampler != "auto":
            return self.search.sampler
        return "grid" if self.space.size is not None and self.space.size <= self.search.trials else "tpe"

    @property
    def grace(self) -> float:
        """The first epoch after which a trial may be pruned. `Pruner` lowers the default for short runs."""
        return self.search.grace or max(1, self.epochs // GRACE_DIVISOR)

    @property
    def pruner(self) -> str:
        prunes_within_epochs = self.has_fractional_epochs and (
            self.is_epochs_default or not self.search.grace
        )
        return self.search.pruner if self.grace < self.epochs or prunes_within_epochs else "none"

    @property
    def guided_trials(self) -> int:
        """The number of trials that TPE can suggest from enough results. It samples the others at random."""
        return max(self.trials - (TPE_STARTUP_TRIALS + self.search.parallel - 1), 0)

    @property
    def is_adaptive(self) -> bool:
        """Whether a trial depends on the results of earlier trials."""
        return self.sampler == "tpe" or self.pruner != "none"

    def build_config(self, params: Params) -> dict[str, Any]:
        overrides = [nest_value(key, params[key]) for key in sorted(params, key=lambda key: key.count("."))]
        return merge_values(self.config, *overrides, self.pinned, has_groups=self.has_groups)

    def resolve_params(self, params: Params) -> Params:
        """Return `params` as the task receives them. An arm with `reuse` may override some values."""
        if not self.pinned:
            return params
        config = self.build_config(params)
        return {key: value for key in params for value in lookup_key(config, key)}


class PublishedArm(FrozenModel):
    name: str
    citation_key: str | None
    scores: dict[str, dict[str, PublishedScore]]  # by dataset, then by metric
    following_row_count: int  # the number of arms that the study declares after it


class Study(FrozenModel):
    name: str
    task: str | Command
    objective: Objective
    seed: int
    select: Select | None
    final: Final
    report: Report
    watch: tuple[str, ...]
    cells: tuple[Cell, ...]  # ordered by arm, then by dataset, in declaration order
    watch_exclude: tuple[str, ...] = ()
    retention: Retention = "all"
    published_arms: tuple[PublishedArm, ...] = ()
    vary: dict[str, list[Value]] | None = None  # None in a format 1 manifest; see `get_varied_values`

    @cached_property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(cell.arm for cell in self.cells))

    @cached_property
    def row_names(self) -> list[str]:
        """The trained and the published arms, in declaration order."""
        names = list(self.arms)
        for arm in reversed(self.published_arms):
            names.insert(len(names) - arm.following_row_count, arm.name)
        return names

    def get_published_score(self, arm: PublishedArm, group: str, metric: str) -> PublishedScore | None:
        """The average over the datasets has no standard deviation, since it needs each seed's scores."""
        if group in self.datasets:
            return arm.scores.get(group, {}).get(metric)
        means = [score.mean for scores in arm.scores.values() if (score := scores.get(metric))]
        return PublishedScore(mean=sum(means) / len(means)) if len(means) == len(self.datasets) else None

    @cached_property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(cell.dataset for cell in self.cells))

    @property
    def groups(self) -> list[str]:
        """The column groups of the test results table."""
        return (
            [*self.datasets, AVERAGE_GROUP]
            if self.report.average and len(self.datasets) > 1
            else self.datasets
        )

    @cached_property
    def cells_by_id(self) -> dict[str, Cell]:
        return {cell.id: cell for cell in self.cells}

    def count_select_runs(self, cell: Cell) -> int:
        """Return an upper bound: fewer than `select.top` trials may complete."""
        return min(self.select.top, cell.trials) * self.select.seeds if self.select else 0

    def get_tuned_cell(self, cell: Cell) -> Cell:
        """Return the cell whose search supplies the parameters of `cell`: itself, unless it has `reuse`."""
        return self.cells_by_id[format_cell_id(cell.reuse, cell.dataset)] if cell.reuse else cell
