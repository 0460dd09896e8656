"""A table as every renderer receives it."""

from dataclasses import dataclass, field
from itertools import groupby


@dataclass(frozen=True)
class Entry:
    mean: str
    std: str | None = None
    is_best: bool = False
    is_significant: bool = False
    is_best_on_validation: bool = False
    is_partial: bool = False

    @property
    def markers(self) -> str:
        return "*" * self.is_significant + "†" * self.is_best_on_validation + "‡" * self.is_partial


@dataclass(frozen=True)
class Column:
    group: str  # a dataset or a slice; may be empty
    metric: str
    direction: str | None
    exponent: int
    entries: list[Entry | None]
    source: tuple[str, str] = ("", "")  # the dataset, and the metric's name including its slice


@dataclass(frozen=True)
class Table:
    name: str
    arms: list[str]
    best_validation_arms: set[str]  # empty unless one marker applies to the whole row
    columns: list[Column]
    caption: list[str]
    warnings: list[str]
    citation_keys: dict[str, str | None] = field(default_factory=dict)  # of every published arm
    varied_values: dict[str, dict[str, str]] = field(default_factory=dict)  # of the arms from `vary`, by key

    @property
    def varied_keys(self) -> list[str]:
        return list(next(iter(self.varied_values.values()), ()))

    @property
    def label_headings(self) -> list[str]:
        """The headings of the columns that identify a row."""
        return self.varied_keys or ["arm"]

    def get_labels(self, arm: str) -> list[str]:
        """Return the varied values of `arm`, or else its name, which spans all of `label_headings`."""
        return list(self.varied_values[arm].values()) if arm in self.varied_values else [arm]

    def format_labels(self, arm: str) -> list[str]:
        """Return the labels of a row as plain text. The last has the row's citation and its markers."""
        *labels, last_label = self.get_labels(arm)
        citation = f" [{key}]" if (key := self.citation_keys.get(arm)) else ""
        markers = " §" * (arm in self.citation_keys) + " †" * (arm in self.best_validation_arms)
        return [*labels, last_label + citation + markers]

    @property
    def column_groups(self) -> list[tuple[str, int]]:
        """The name and the column count of each group of adjacent columns."""
        groups = groupby(column.group for column in self.columns)
        return [(group, len(list(members))) for group, members in groups]
