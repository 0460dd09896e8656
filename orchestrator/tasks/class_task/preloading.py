"""Derives from a task's source the library imports that the fork server can execute in advance.

Preloading must not change behaviour, and a library may read environment variables or global settings when it
is imported. The task's top-level statements are therefore followed in execution order: an assignment of a
literal to `os.environ` is replayed, and any other side effect ends the list. Jobs import the remainder.
"""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from itertools import accumulate
from pathlib import Path

from orchestrator.provenance.code_snapshot import SourceModule, normalize_ast
from orchestrator.provenance.import_graph import (
    find_top_level_spec,
    get_package_name,
    get_spec_path,
    resolve_import_from,
)
from orchestrator.provenance.parsing import parse_source
from orchestrator.provenance.snapshot_import import is_local

# These match the output of `ast.unparse`.
LITERAL_ENVIRONMENT_WRITE = re.compile(
    r"os\.environ(\['[^'\\]*'\] = '[^'\\]*'|\.setdefault\('[^'\\]*', '[^'\\]*'\))"
)
ENVIRONMENT_READ = re.compile(r"\b(environ|getenv)\b")
# Any use of `environ` that is not a known read counts as a write, since it may create an alias.
ENVIRONMENT_WRITE = re.compile(
    r"(?<! in os\.)\benviron\b(?!\[|\.(get|copy|items|keys)\()|environ\[.*\] \S?= |del .*environ"
    r"|putenv|unsetenv|dotenv"
)
# Calls whose effect is the same before and after an import.
ORDER_INDEPENDENT_CALL = re.compile(
    r"print|sys\.path\.\w+|warnings\.\w+|logging\..+|(matplotlib|mpl)\.use|.+\.(mkdir|makedirs|add_argument)"
)
TORCH_VARIABLE = re.compile(r"\b(TORCH|TRITON)|dotenv")
# torch imports this module for the first optimizer, which takes over a second.
DYNAMO_STATEMENT = "import sys; 'torch' in sys.modules and __import__('torch._dynamo')"
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _SideEffectFound(Exception):
    """A statement may affect later imports in a way that cannot be replayed."""


def list_preload_statements(
    task_module: str, modules: Mapping[str, SourceModule], library_directories: Sequence[str]
) -> list[str]:
    """Only libraries under `library_directories`, which a job's sys.path also has, are listed."""
    if any(_shadows_library(name, module, library_directories) for name, module in modules.items()):
        return []  # a preloaded library would import the installed module instead of the local one
    trees = {
        name: normalize_ast(parse_source(module.source), module.hook_classes)
        for name, module in modules.items()
        if module.is_fingerprinted
    }
    visitor = _ImportOrderVisitor(modules, trees, library_directories)
    with suppress(_SideEffectFound):
        visitor.visit_module(task_module, is_conditional=False)
    # An import in a function may affect only some arms. torch is the exception: `lazy_torch` makes a late
    # import equivalent to an early one.
    if not visitor.environment_writers and any(map(_imports_torch, trees.values())):
        visitor.statements.append("import torch")
    if not (
        visitor.environment_writers and any(TORCH_VARIABLE.search(modules[name].source) for name in trees)
    ):
        visitor.statements.append(DYNAMO_STATEMENT)
    return visitor.statements


def _shadows_library(name: str, module: SourceModule, library_directories: Sequence[str]) -> bool:
    if "." in name or not is_local(module.path):
        return False
    spec = PathFinder.find_spec(name, list(library_directories))
    return bool(spec and spec.origin)  # a namespace package has no origin, and no code


def _imports_torch(tree: ast.Module) -> bool:
    return any(
        name.partition(".")[0] == "torch"
        for node in ast.walk(tree)
        for name in _iter_imported_names(node, "")
    )


def _is_side_effect(node: ast.AST) -> bool:
    """Match a call whose result is discarded, and an assignment to an attribute or an item."""
    match node:
        case ast.Expr(value=ast.Call(func=function)):
            return not ORDER_INDEPENDENT_CALL.fullmatch(ast.unparse(function))
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return True
    return False


def _find_words(source: str) -> set[str]:
    return set(re.findall(r"\w+", source))


def _find_environment_writers(trees: Mapping[str, ast.Module]) -> set[str]:
    """Return the names of the functions, classes and modules whose use may write the environment."""
    sources: list[tuple[str, str]] = []  # a name, and code that its use may execute
    for module_name, tree in trees.items():
        for statement in tree.body:
            name = statement.name if isinstance(statement, DEFINITIONS) else module_name.rpartition(".")[2]
            sources.append((name, ast.unparse(statement)))
            if isinstance(statement, ast.Import | ast.ImportFrom):
                imported_names = _iter_imported_names(statement, module_name)
                aliases = zip(statement.names, imported_names, strict=False)
                sources += [(alias.asname, original) for alias, original in aliases if alias.asname]
    writers: set[str] = set()
    new_writers = {name for name, source in sources if ENVIRONMENT_WRITE.search(source)}
    while new_writers:
        writers |= new_writers
        new_writers = {name for name, source in sources if new_writers & _find_words(source)} - writers
    return writers


def _iter_imported_names(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and (base := resolve_import_from(node, package)):
        yield from (f"{base}.{alias.name}" for alias in node.names)


class _ImportOrderVisitor:
    def __init__(
        self,
        modules: Mapping[str, SourceModule],
        trees: Mapping[str, ast.Module],
        library_directories: Sequence[str],
    ) -> None:
        self._modules, self._trees, self._library_directories = modules, trees, library_directories
        # Code that only a job executes would see a replayed assignment too early.
        self._has_deferred_read = False
        self._visited: set[tuple[str, bool]] = set()
        self.statements: list[str] = []
        self.environment_writers = _find_environment_writers(trees)

    def visit_module(self, dotted_name: str, *, is_conditional: bool) -> None:
        """Visit the local modules on the path to `dotted_name`. A conditional one adds no statement."""
        for name in accumulate(dotted_name.split("."), "{}.{}".format):
            if name in self._trees and not {(name, False), (name, is_conditional)} & self._visited:
                self._visited.add((name, is_conditional))
                package = get_package_name(name, self._modules[name])
                for statement in self._trees[name].body:
                    self._visit_statement(statement, package, is_conditional)

    def _visit_statement(self, statement: ast.stmt, package: str, is_conditional: bool) -> None:
        match statement:
            case ast.Import() | ast.ImportFrom():
                self._visit_import(statement, package, is_conditional)
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()]), orelse=[]):
                pass
            case ast.Try(body=[ast.Import() | ast.ImportFrom() as first, *_]) if not is_conditional:
                self._visit_import(first, package, is_conditional)  # an optional dependency
                self._visit_statement(statement, package, is_conditional=True)
            case _ if not is_conditional and LITERAL_ENVIRONMENT_WRITE.fullmatch(ast.unparse(statement)):
                if self._has_deferred_read:
                    raise _SideEffectFound
                self.statements.append(f"import os; {ast.unparse(statement)}")
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                pass
            case ast.ClassDef(body=body):
                for member in body:
                    self._visit_statement(member, package, is_conditional=True)
            case _:
                for node in ast.walk(statement):
                    if isinstance(node, ast.Import | ast.ImportFrom):
                        self._visit_import(node, package, is_conditional=True)
                source = ast.unparse(statement)
                if (
                    ENVIRONMENT_WRITE.search(source)
                    or self.environment_writers & _find_words(source)
                    or any(map(_is_side_effect, ast.walk(statement)))
                ):
                    raise _SideEffectFound
                self._has_deferred_read |= bool(ENVIRONMENT_READ.search(source))

    def _visit_import(self, node: ast.Import | ast.ImportFrom, package: str, is_conditional: bool) -> None:
        for alias, name in zip(node.names, _iter_imported_names(node, package), strict=False):
            self.visit_module(name, is_conditional=is_conditional)
            if not self._is_library(name.partition(".")[0]):
                continue
            # A library may import the name of a `from` import lazily, so that form is retained.
            base = name.removesuffix(f".{alias.name}")
            statement = (
                f"import {name}" if isinstance(node, ast.Import) else f"from {base} import {alias.name}"
            )
            if statement in self.statements:
                continue
            if is_conditional:
                self._has_deferred_read = True
            else:
                self.statements.append(statement)

    def _is_library(self, top_level_name: str) -> bool:
        if top_level_name in self._modules or top_level_name == "__future__":
            return False
        path = (spec := find_top_level_spec(top_level_name)) and get_spec_path(spec)
        return bool(path) and any(map(Path(path or "").is_relative_to, self._library_directories))
