"""A copy of the task's local modules. Jobs import from it, so an edit during the run has no effect."""

import ast
import importlib
import sys
from collections.abc import Collection, Sequence
from functools import cache, reduce
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from pydantic import Field

from orchestrator.base.config_values import FrozenModel, compute_digest
from orchestrator.provenance.parsing import parse_source
from orchestrator.store import atomic
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.schema import Command

FIGURE_HOOKS = ("figures", "overview")
METHODS_SUFFIX = ":methods"


class SourceModule(FrozenModel):
    path: str
    source: str
    locations: list[str] | None  # a package's submodule_search_locations
    is_fingerprinted: bool  # False if only a `figures` or `overview` hook imports it
    hook_classes: list[str] = Field(default_factory=list)  # those whose `figures` and `overview` are hooks


class TaskCode(FrozenModel):
    modules: dict[str, SourceModule]
    imports: list[str]  # the modules that the task's import statements reach, whatever the config names
    packages: list[str] = Field(default_factory=list)  # the installed ones that `modules` import
    uses_this_interpreter: bool = True
    module: str = ""  # of a class task
    qualname: str = ""
    search_path: list[str] = Field(default_factory=list)  # the local directories on sys.path
    preload_statements: list[str] = Field(default_factory=list)  # executed once, by the fork server
    command: Command | None = None  # of a script task, with its paths resolved
    main_modules: list[str] = Field(default_factory=list)  # the local modules that a command's `-m` names
    test_only: list[str] = Field(default_factory=list)  # the modules that only `task.test` reaches

    def compute_fingerprints(self) -> dict[str, str]:
        """A module with methods that are merely named like hooks has a second entry, NAME:methods."""
        fingerprints = {}
        for name, module in self.modules.items():
            if module.is_fingerprinted:
                tree = normalize_ast(parse_source(module.source), module.hook_classes)
                if methods := _remove_named_methods(tree):
                    fingerprints[f"{name}{METHODS_SUFFIX}"] = compute_digest(list(map(ast.unparse, methods)))
                fingerprints[name] = compute_digest(ast.unparse(tree))
        return fingerprints

    def get_module_path(self, fingerprint_name: str) -> str:
        return self.modules[fingerprint_name.removesuffix(METHODS_SUFFIX)].path

    def save_snapshot(self, run_directory: RunDirectory) -> Path:
        content = self.model_dump_json()
        path = run_directory.state / "code" / f"{compute_digest(content)}.json"
        if not path.exists() or path.read_bytes() != content.encode():
            atomic.write_file(path, content)
        return path

    def import_class(self) -> Any:
        """Import the task class from the snapshot. The changes to this process's imports are permanent."""
        sys.path[:0] = [directory for directory in self.search_path if directory not in sys.path]
        sys.meta_path.insert(0, _SnapshotFinder(self.modules))
        # A preloaded library may have imported an installed module that a local one shadows.
        for name in self.modules:
            sys.modules.pop(name, None)
        return reduce(getattr, self.qualname.split("."), importlib.import_module(self.module))


@cache
def read_snapshot(code_file: Path) -> TaskCode:
    return TaskCode.model_validate_json(code_file.read_bytes())


@cache
def compile_source(source: str, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def fingerprint_source(source: str) -> str:
    return compute_digest(ast.unparse(normalize_ast(parse_source(source))))


def normalize_ast(tree: ast.Module, hook_classes: Collection[str] = ()) -> ast.Module:
    """Remove, in place, what cannot affect a result: docstrings, and the figure hooks of `hook_classes`."""
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            has_hooks = isinstance(node, ast.ClassDef) and node.name in hook_classes
            statements = [
                item for item in body if not (_is_inert(item) or (has_hooks and _has_hook_name(item)))
            ]
            body[:] = statements or [ast.Pass()]
        if isinstance(node, ast.Constant):
            node.kind = None  # the prefix of u"text"
    return tree


def _remove_named_methods(tree: ast.Module) -> list[ast.stmt]:
    methods: list[ast.stmt] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            methods += filter(_has_hook_name, node.body)
            node.body[:] = [item for item in node.body if not _has_hook_name(item)] or [ast.Pass()]
    return methods


def _is_inert(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


def _has_hook_name(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.FunctionDef) and statement.name in FIGURE_HOOKS


class _SnapshotFinder(MetaPathFinder):
    def __init__(self, modules: dict[str, SourceModule]) -> None:
        self._modules = modules

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if module := self._modules.get(name):
            # The original path is retained, for tracebacks and for files located through __file__.
            loader = SourceTextLoader(module.path, module.source)
            return spec_from_file_location(
                name, module.path, loader=loader, submodule_search_locations=module.locations
            )
        return None


class SourceTextLoader(SourceLoader):
    def __init__(self, path: str, source: str) -> None:
        self._path, self._source = path, source

    def get_filename(self, fullname: str | None = None) -> str:
        return self._path

    def get_source(self, fullname: str) -> str:
        return self._source

    def get_code(self, fullname: str) -> CodeType:
        return compile_source(self._source, self._path)

    def get_data(self, path: str) -> bytes:
        return Path(path).read_bytes()
