"""Lookup of the study files that are installed with the package."""

from importlib.util import find_spec
from pathlib import Path


def list_shipped_studies() -> dict[str, Path]:
    spec = find_spec("orchestrator_studies")
    directories = spec.submodule_search_locations if spec else None
    return {
        path.stem: path for directory in directories or () for path in sorted(Path(directory).glob("*.yaml"))
    }


def resolve_study_path(path: Path) -> Path:
    """Return `path` if it is a file; otherwise resolve `NAME` or `studies/NAME.yaml` to a shipped study."""
    if path.is_file() or path not in (Path(path.stem), Path("studies", f"{path.stem}.yaml")):
        return path
    # A local file with the same stem takes precedence over the shipped study.
    local_paths = [
        Path(directory, path.stem + suffix) for directory in ("", "studies") for suffix in (".yaml", ".yml")
    ]
    return next(filter(Path.is_file, local_paths), list_shipped_studies().get(path.stem, path))
