"""Publishes files into a directory that users also write to, without losing any of the users' files."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import TypeAdapter

from orchestrator.base.config_values import FrozenModel
from orchestrator.planning.jobs import Trial
from orchestrator.store import atomic
from orchestrator.store.damage import build_damage_error
from orchestrator.store.run_directory import RunDirectory

CHUNK_BYTES = 2**20

type Stamp = tuple[int, int]  # the size and the modification time, which avoid computing a digest again


class _Entry(FrozenModel):
    digest: str
    stamp: Stamp
    source: Path | None = None  # relative to the run directory
    source_stamp: Stamp | None = None


_INDEX_ADAPTER = TypeAdapter(dict[Path, _Entry])


class GeneratedFiles:
    """The files that were published into `directory`. An index records the content of each."""

    def __init__(self, run_directory: RunDirectory, directory: Path) -> None:
        self._run_directory, self._directory = run_directory, directory
        self._index_file = run_directory.get_generated_index(directory)

    def publish(
        self, files: Mapping[Path, bytes | Path], is_retained: Callable[[Path], bool] = lambda _: False
    ) -> None:
        """Write `files`, each from bytes or as a copy of a file, and delete the earlier ones that it lacks.

        An earlier copy is not deleted if `is_retained(source)`. A file that a user has written or edited is
        never deleted: if its path is needed for new content, it is moved to the directory `replaced/`.
        """
        old_index = self._read_index()
        contents = {path.relative_to(self._directory): content for path, content in files.items()}
        index = {}
        for name, entry in old_index.items():
            if name in contents or ".." in name.parts or name.is_absolute():
                continue
            if entry.source and is_retained(self._run_directory.path / entry.source):
                index[name] = entry
            elif self._read_digest(self._directory / name, entry) == entry.digest:
                (self._directory / name).unlink(missing_ok=True)
        for name, content in contents.items():
            index[name] = self._publish_file(self._directory / name, content, old_index.get(name))
        if index != old_index:
            self._write_index(index)

    def overwrite(self, contents: Mapping[Path, bytes]) -> None:
        """Write `contents`, by relative path, and delete nothing. An edited file is moved to `replaced/`."""
        index = self._read_index()
        for name, content in contents.items():
            index[name] = self._publish_file(
                self._directory / name, content, index.get(name), keeps_edit=False
            )
        self._write_index(index)

    @property
    def has_index(self) -> bool:
        return self._index_file.exists()

    @contextmanager
    def stage_directory(self, parent: Path | None = None) -> Iterator[Path]:
        """Yield an empty directory, and then publish its files, also after an exception."""
        with TemporaryDirectory(prefix="staging-", dir=parent or self._run_directory.state) as name:
            try:
                yield Path(name)
            finally:
                paths = filter(Path.is_file, Path(name).glob("**/*"))
                self.publish({self._directory / path.relative_to(name): path for path in paths})

    def _read_index(self) -> dict[Path, _Entry]:
        with suppress(OSError, ValueError):
            return _INDEX_ADAPTER.validate_json(self._index_file.read_bytes())
        return {}  # so any file that differs is the user's

    def _write_index(self, index: dict[Path, _Entry]) -> None:
        atomic.write_file(self._index_file, _INDEX_ADAPTER.dump_json(index), durable=False)

    def _publish_file(
        self, path: Path, content: bytes | Path, entry: _Entry | None, *, keeps_edit: bool = True
    ) -> _Entry:
        source = source_stamp = None
        if isinstance(content, bytes):
            digest = hashlib.sha256(content).hexdigest()
        else:
            source, source_stamp = (
                content.absolute().relative_to(self._run_directory.path.absolute()),
                _get_stamp(content),
            )
            is_same_source = entry and (entry.source, entry.source_stamp) == (source, source_stamp)
            digest = entry.digest if entry and is_same_source else _compute_digest(content)
        # A hard link, as format 1 allows, would let a write to `path` destroy its source.
        is_link = isinstance(content, Path) and path.exists() and path.samefile(content)
        current_digest = None if is_link else self._read_digest(path, entry)
        if (
            isinstance(content, Path)
            and entry
            and entry.source == source
            and current_digest == entry.digest != digest
            and _is_truncation(content, path)
        ):
            raise build_damage_error(
                content, f"it is a truncated version of {path}", "delete that copy to accept it"
            )
        is_edited = current_digest not in (None, digest, entry and entry.digest) and not _is_truncation(
            path, content
        )
        if is_edited and keeps_edit and entry and entry.digest == digest:
            return entry  # the user has edited the current version
        if is_edited or (path.exists(follow_symlinks=False) and not path.is_file()):
            self._run_directory.move_to_replaced(path)
        if current_digest != digest:
            _write_content(path, content)
        return _Entry(digest=digest, stamp=_get_stamp(path), source=source, source_stamp=source_stamp)

    def _read_digest(self, path: Path, entry: _Entry | None) -> str | None:
        if not path.is_file():
            return None
        return entry.digest if entry and entry.stamp == _get_stamp(path) else _compute_digest(path)


def write_top_level_files(run_directory: RunDirectory, contents: Mapping[str, str]) -> None:
    GeneratedFiles(run_directory, run_directory.path).overwrite(
        {Path(name): content.encode(errors="backslashreplace") for name, content in contents.items()}
    )


@contextmanager
def stage_trial_figures(run_directory: RunDirectory, trial: Trial) -> Iterator[Path]:
    """Yield an empty directory for the `figures` hook. The task may have stored other files in figures/."""
    directory = run_directory.get_figure_directory(trial)
    directory.mkdir(exist_ok=True)
    with GeneratedFiles(run_directory, directory).stage_directory(directory.parent) as staging_directory:
        yield staging_directory


def _is_truncation(path: Path, original: bytes | Path) -> bool:
    """Return whether the content of `path` is a proper prefix of `original`."""
    with (
        path.open("rb") as file,
        BytesIO(original) if isinstance(original, bytes) else original.open("rb") as other,
    ):
        while chunk := file.read(CHUNK_BYTES):
            if chunk != other.read(len(chunk)):
                return False
        return bool(other.read(1))


def _write_content(path: Path, content: bytes | Path) -> None:
    if isinstance(content, bytes):
        atomic.write_file(path, content, durable=False)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = atomic.build_temporary_path(path.parent)
    try:
        content.copy(temporary_path).replace(path)  # a copy-on-write clone, where the file system has them
    finally:
        temporary_path.unlink(missing_ok=True)


def _get_stamp(path: Path) -> Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
