"""Finds the local modules that a task imports, including those imported inside functions."""

import ast
import pkgutil
import re
import sys
import tokenize
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name, spec_from_file_location
from pathlib import Path
from typing import NamedTuple

from orchestrator.base.errors import InputError
from orchestrator.provenance.code_snapshot import FIGURE_HOOKS, SourceModule, normalize_ast
from orchestrator.provenance.parsing import parse_source
from orchestrator.provenance.snapshot_import import is_local

MAX_MODULES = 5_000
DOTTED_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*")
DYNAMIC_IMPORT_FUNCTIONS = ("import_module", "__import__")


class LocalModules(NamedTuple):
    modules: dict[str, SourceModule]
    imports: list[str]  # the names of the modules that the task's import statements reach
    packages: list[str]  # the top-level names of the other packages that the modules import


def find_class_modules(task_module: str, task_class: type, config_strings: Collection[str]) -> LocalModules:
    """`task_module` must already be imported, so that its changes to sys.path are in effect."""
    hook_classes = [(base.__module__, base.__name__) for base in task_class.__mro__]
    graph = _ImportGraph(task_module.partition(".")[0], hook_classes)
    found = _collect_modules(graph, [task_module], config_strings)
    if graph.may_call_hook:
        return _collect_modules(_ImportGraph(graph.task_package), [task_module], config_strings)
    return found


def find_script_modules(
    files: Mapping[str, Path], module_names: list[str], config_strings: Iterable[str]
) -> LocalModules:
    """The scripts, given as `files` or as `module_names`, are not executed."""
    graph = _ImportGraph("")
    graph.specs = {name: spec_from_file_location(name, path) for name, path in files.items()}
    return _collect_modules(graph, [*files, *module_names], config_strings)


def _collect_modules(graph: _ImportGraph, roots: list[str], config_strings: Iterable[str]) -> LocalModules:
    graph.add_modules(roots, is_fingerprinted=True)
    static_imports = sorted(name for name, module in graph.modules.items() if module.source)
    # A config can name code: "nets.ResNet", or a bare "resnet" if the task has a dynamic import.
    names = {match[0] for text in config_strings if (match := DOTTED_NAME.fullmatch(text.replace(":", ".")))}
    graph.add_modules(
        sorted(name for name in names if "." in name or graph.has_dynamic_import), is_fingerprinted=True
    )
    graph.add_modules(graph.dynamic_candidates, is_fingerprinted=True)
    packages = {name for name, spec in graph.specs.items() if spec is None and "." not in name}
    graph.add_modules(graph.figure_candidates, is_fingerprinted=False)
    return LocalModules(graph.modules, static_imports, sorted(packages - sys.stdlib_module_names))


class _ImportGraph:
    def __init__(self, task_package: str, hook_classes: Sequence[tuple[str, str]] = ()) -> None:
        self._hook_classes = hook_classes  # the module and the name of the task's class and of its bases
        self.may_call_hook = False  # whether other code than a figure hook refers to one
        self.task_package = task_package  # treated as local even if it is installed
        self.modules: dict[str, SourceModule] = {}
        self.figure_candidates: list[str] = []  # every import, including those in the figure hooks
        self.dynamic_candidates: list[str] = []  # the modules that a dynamic import may resolve to
        self.has_dynamic_import = False
        self.specs: dict[str, ModuleSpec | None] = {}

    def add_modules(self, names: list[str], *, is_fingerprinted: bool) -> None:
        """Add the local modules among `names`, and their transitive imports. `names` is consumed."""
        while names:
            name = names.pop()
            if name in self.modules:
                continue
            if "." in name:
                names.append(name.rpartition(".")[0])
            if not (spec := self._get_spec(name)):
                continue
            if len(self.modules) == MAX_MODULES:
                raise InputError(f"The task imports more than the limit of {MAX_MODULES:,} local modules.")
            locations = (
                None if spec.submodule_search_locations is None else list(spec.submodule_search_locations)
            )
            path = spec.origin or str(Path(*(locations or [])[:1], "__init__.py"))
            try:
                source = read_source(path) if spec.origin else ""
                tree = parse_source(source)
            except SyntaxError, ValueError, OSError:
                continue  # Python reports the error if the import is ever executed
            hook_classes = [class_name for module, class_name in self._hook_classes if module == name]
            self.modules[name] = SourceModule(
                path=path,
                source=source,
                locations=locations,
                is_fingerprinted=is_fingerprinted,
                hook_classes=hook_classes,
            )
            package = get_package_name(name, self.modules[name])
            self.figure_candidates += list(self._iter_imports(tree, package, self.figure_candidates))
            normalize_ast(tree, hook_classes)
            names += list(self._iter_imports(tree, package, self.dynamic_candidates))
            if is_fingerprinted and any(hook in source for hook in FIGURE_HOOKS):
                self.may_call_hook |= any(map(_is_hook_call, ast.walk(tree)))

    def _iter_imports(self, tree: ast.Module, package: str, dynamic_candidates: list[str]) -> Iterator[str]:
        for node in ast.walk(tree):
            match node:
                case ast.Import():
                    yield from (alias.name for alias in node.names)
                case ast.ImportFrom() if base := resolve_import_from(node, package):
                    yield base
                    for alias in node.names:
                        yield from (
                            self._iter_submodules(base) if alias.name == "*" else [f"{base}.{alias.name}"]
                        )
                case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function)) if (
                    function in DYNAMIC_IMPORT_FUNCTIONS
                ):
                    dynamic_candidates.extend(self._iter_dynamic_candidates(node, package))

    def _iter_dynamic_candidates(self, call: ast.Call, package: str) -> Iterator[str]:
        """A computed name may be any module of `package`, or of a package that a literal in `call` names."""
        self.has_dynamic_import = True
        literals = [node.value for node in ast.walk(call) if isinstance(node, ast.Constant)]
        prefixes = [literal.partition("{")[0].rstrip(".") for literal in literals if isinstance(literal, str)]
        for name in [package, *prefixes]:
            if DOTTED_NAME.fullmatch(name):
                yield from self._iter_submodules(name)

    def _iter_submodules(self, name: str) -> Iterator[str]:
        yield name
        spec = self._get_spec(name)
        for child in pkgutil.iter_modules(list(spec.submodule_search_locations or []) if spec else []):
            yield from self._iter_submodules(f"{name}.{child.name}")

    def _get_spec(self, name: str) -> ModuleSpec | None:
        if name not in self.specs:
            self.specs[name] = self._find_local_spec(name)
        return self.specs[name]

    def _find_local_spec(self, name: str) -> ModuleSpec | None:
        parent_name, _, child_name = name.rpartition(".")
        if parent_name:
            parent = self._get_spec(parent_name)
            locations = list(parent.submodule_search_locations or []) if parent else []
            # Looking up a namespace package by its full name would require its parent to be imported.
            spec = PathFinder.find_spec(child_name, locations) if locations else None
            if spec and spec.origin is None:
                directories = (Path(location, child_name) for location in locations)
                spec.submodule_search_locations = [str(path) for path in directories if path.is_dir()]
        else:
            spec = None if name in ("orchestrator", "__main__") else find_top_level_spec(name)
        if spec is None or (spec.origin and not spec.origin.endswith(".py")):
            return None
        path = get_spec_path(spec)
        return spec if path and (is_local(path) or name.partition(".")[0] == self.task_package) else None


def _is_hook_call(node: ast.AST) -> bool:
    match node:
        case (
            ast.Call(func=ast.Attribute(attr=name))
            | ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name, ctx=ast.Load())
            | ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=str(name)), *_])
        ):
            return name in FIGURE_HOOKS
    return False


def find_top_level_spec(name: str) -> ModuleSpec | None:
    try:
        return find_spec(name)
    except ImportError, ValueError:
        return None


def get_spec_path(spec: ModuleSpec) -> str | None:
    """Return a module's file, or a namespace package's first directory."""
    return spec.origin or next(iter(spec.submodule_search_locations or []), None)


def get_package_name(name: str, module: SourceModule) -> str:
    return name if module.locations is not None else name.rpartition(".")[0]


def resolve_import_from(node: ast.ImportFrom, package: str) -> str | None:
    try:
        return resolve_name("." * node.level + (node.module or ""), package)
    except ImportError:
        return None


def read_source(path: str) -> str:
    with tokenize.open(path) as file:
        return file.read()
