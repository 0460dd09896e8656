"""Discovery of the data files under a path, and of its train, val and test directories."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from orchestrator import ConfigError

from ....common.splits import DataSplit
from ..track_file.cells import make_natural_sort_key

DATA_SUFFIXES = (".txt", ".csv", ".tsv", ".dat", ".ndjson", ".jsonl")
IGNORED_STEMS = ("readme", "license", "licence")
SPLIT_NAMES: dict[DataSplit, tuple[str, ...]] = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


@dataclass(frozen=True)
class FileListing:
    files: list[Path]
    # Empty if the data is split by time. If it lacks "val", that split is cut from the files of "train".
    files_by_split: dict[DataSplit, list[Path]]
    ignored_files: list[Path]
    has_split_names: bool = False


def list_files(root: Path, pattern: str | None) -> FileListing:
    if root.is_file():
        return FileListing([root], {}, [])
    if not root.is_dir():
        raise ConfigError("path", f"expected an existing file or directory, got '{root}'.")
    all_files = _list_files_recursively(root, set())
    expected = f"file matching '{pattern}'" if pattern else f"{', '.join(DATA_SUFFIXES)} file"
    files = [file for file in all_files if (file.match(pattern) if pattern else _is_data_file(file))]
    groups: dict[DataSplit | None, list[Path]] = defaultdict(list)
    directories = _find_split_directories(root)
    for file in files:
        # If every split has a directory directly under `root`, nothing else is data.
        if len(directories) < len(SPLIT_NAMES) or any(map(file.is_relative_to, directories.values())):
            groups[_find_split(file.relative_to(root))].append(file)
    if not (groups["train"] and groups["test"]):
        _assign_by_name_parts(groups, root)
    files_by_split: dict[DataSplit, list[Path]] = {}
    if "test" in directories or (groups["test"] and len(files) > 1):
        for split, directory in directories.items():
            if not groups[split]:
                raise ConfigError("path", f"'{directory}' contains no {expected}.")
        if not (train_files := groups["train"] or groups[None]):
            raise ConfigError("path", f"'{root}' has test files, but no {expected} to train on.")
        files_by_split = {
            "train": train_files,
            **({"val": groups["val"]} if groups["val"] else {}),
            "test": groups["test"],
        }
        files = [file for split_files in files_by_split.values() for file in split_files]
    if not files:
        raise ConfigError("path", f"'{root}' contains no {expected}. Set data.pattern to select other files.")
    ignored_files = sorted(
        file for file in set(all_files) - set(files) if file.stem.lower() not in IGNORED_STEMS
    )
    return FileListing(files, files_by_split, ignored_files, any(groups[split] for split in SPLIT_NAMES))


def _find_split(relative_path: Path) -> DataSplit | None:
    """Return the split that the outermost such directory, or else the file itself, is named after."""
    names = (name.lower() for name in (*relative_path.parent.parts, relative_path.stem))
    return next((split for name in names for split, aliases in SPLIT_NAMES.items() if name in aliases), None)


def _assign_by_name_parts(groups: dict[DataSplit | None, list[Path]], root: Path) -> None:
    """Move files such as `hall_test.csv` or `val2/a.csv` to their splits, if that gives train and test."""
    moved: dict[DataSplit | None, list[Path]] = defaultdict(list)
    for file in groups[None]:
        moved[_find_split_in_name_parts(file.relative_to(root))].append(file)
    if (groups["test"] or moved["test"]) and (groups["train"] or moved[None]):
        groups[None] = moved.pop(None, [])
        for split, files in moved.items():
            groups[split] += files


def _find_split_in_name_parts(relative_path: Path) -> DataSplit | None:
    """Return val or test if the outermost name that mentions just one split mentions that one."""
    for name in (*relative_path.parent.parts, relative_path.stem):
        words = {word.lower().removesuffix("set") for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}
        splits = [split for split, aliases in SPLIT_NAMES.items() if words.intersection(aliases)]
        if len(splits) == 1:
            return None if splits[0] == "train" else splits[0]
    return None


def _find_split_directories(root: Path) -> dict[DataSplit, Path]:
    directories: dict[DataSplit, Path] = {}
    for directory in sorted(entry for entry in root.iterdir() if entry.is_dir()):
        if (split := _find_split(Path(directory.name, "file"))) and directories.setdefault(
            split, directory
        ) != directory:
            raise ConfigError(
                "path",
                f"expected one directory for the {split} split, got '{directories[split]}' and "
                f"'{directory}'.",
            )
    return directories


def _list_files_recursively(directory: Path, ancestors: set[Path]) -> list[Path]:
    """Follow symlinks, except cycles. Skip hidden files, such as macOS '._' files, and editor lock files."""
    if (resolved := directory.resolve()) in ancestors:
        return []
    entries = [entry for entry in directory.iterdir() if not entry.name.startswith((".", "~$"))]
    return [
        file
        for entry in sorted(entries, key=lambda entry: make_natural_sort_key(entry.name))
        for file in (_list_files_recursively(entry, ancestors | {resolved}) if entry.is_dir() else [entry])
    ]


def _is_data_file(file: Path) -> bool:
    return file.suffix.lower() in DATA_SUFFIXES and file.stem.lower() not in IGNORED_STEMS
