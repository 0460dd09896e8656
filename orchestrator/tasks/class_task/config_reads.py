"""Finds the config keys that a task's source can read, so that a misspelled key is reported before training.

The analysis follows the config through assignments, attributes and calls of the task's own functions. Any
other use of a mapping, such as passing it to a library, counts as a read of every key in it. The reads cannot
be recorded at run time, since libraries such as OmegaConf reject a subclass of dict.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.base.config_values import nest_value
from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.provenance.parsing import parse_source
from orchestrator.study.model import Study

CONFIG_HOOKS = ("validate", "data_files", "describe_metrics", "describe_data", "prepare")
INTROSPECTION_NAMES = {"locals", "vars", "eval", "exec"}
INTROSPECTION_ATTRIBUTES = {"__dict__", "f_locals", "save_hyperparameters"}
PASSIVE_BASE_CLASSES = {"object", "Module", "Dataset", "IterableDataset", "ABC"}  # ignore attributes
MAX_KEY_DEPTH = 8

type KeyPath = tuple[str, ...]
type Function = ast.FunctionDef | ast.AsyncFunctionDef


def find_unread_study_keys(study: Study, code: TaskCode) -> dict[str, list[str]]:
    """Return the config keys that the task cannot read, with the IDs of the cells that set each."""
    if () in (read_paths := find_read_paths(code)):
        return {}
    cell_ids_by_key: dict[str, list[str]] = {}
    for cell in study.cells:
        searched = (nest_value(parameter.key, None) for parameter in cell.space.parameters)
        configs = (cell.build_config({}), *searched)
        for key in dict.fromkeys(key for config in configs for key in find_unread_keys(config, read_paths)):
            cell_ids_by_key.setdefault(key, []).append(cell.id)
    return cell_ids_by_key


def find_unread_keys(config: Mapping[Any, Any], read_paths: set[KeyPath], path: KeyPath = ()) -> list[str]:
    """Return the dotted keys of `config` that are not within one of `read_paths`."""
    if path in read_paths:
        return []
    if not (isinstance(config, Mapping) and (config or not path)):
        return [] if (*path, "") in read_paths else [".".join(path)]
    return [
        name for key, item in config.items() for name in find_unread_keys(item, read_paths, (*path, str(key)))
    ]


def find_read_paths(code: TaskCode) -> set[KeyPath]:
    """Return the paths of the values that the task may read, including everything nested in them."""
    if code.module not in code.modules:
        return {()}
    return _ConfigFlow(code).trace_from_class(code.qualname.rpartition(".")[2])


class _ConfigFlow:
    """Variables are identified by their name within an outermost function, and attributes by their name."""

    def __init__(self, code: TaskCode) -> None:
        self._parents: dict[ast.AST, ast.AST] = {}
        self._definitions: dict[str, list[ast.ClassDef | Function]] = defaultdict(list)
        self._attribute_loads: dict[str, list[ast.AST]] = defaultdict(list)
        self._library_names: set[str] = set()
        self._has_introspection = False
        self._pending: list[tuple[ast.AST, KeyPath]] = []
        self._read_paths: set[KeyPath] = set()
        for module in code.modules.values():
            for node in ast.walk(parse_source(module.source)):
                self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
                self._index_node(node, code)

    def _index_node(self, node: ast.AST, code: TaskCode) -> None:
        match node:
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
                self._definitions[name].append(node)
            case ast.ImportFrom(module=module, level=level, names=aliases):
                is_local = level or module in code.modules
                self._library_names.update(
                    alias.asname or alias.name for alias in aliases if alias.asname or not is_local
                )
            case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=str(name)), *_]):
                self._attribute_loads[name].append(node)
            case ast.Call(func=ast.Name(id="getattr"), args=[ast.Name(id="self"), *_]):
                self._has_introspection = True
            case ast.Name(id=name):
                self._has_introspection |= name in INTROSPECTION_NAMES
            case ast.Attribute(attr=name, ctx=ast.Load()):
                self._has_introspection |= name in INTROSPECTION_ATTRIBUTES
                self._attribute_loads[name].append(node)
            case ast.AugAssign(target=ast.Attribute(attr=name) as target):
                self._attribute_loads[name].append(target)

    def trace_from_class(self, class_name: str) -> set[KeyPath]:
        constructors = self._find_constructors(class_name)
        if self._has_introspection or not self._bind_argument(constructors, 1, ()):
            return {()}
        for name in CONFIG_HOOKS:
            for hook in self._definitions[name]:
                if isinstance(hook, ast.FunctionDef) and hook.decorator_list:
                    for parameter in hook.args.args[:2]:  # the first is `cls` in a class method
                        self._bind_variable(hook, parameter.arg, ())
        visited = set()
        while self._pending and () not in self._read_paths:
            if (item := self._pending.pop()) not in visited:
                visited.add(item)
                if len(item[1]) > MAX_KEY_DEPTH or not self._follow_use(*item):
                    self._read_paths.add(item[1])
        return self._read_paths

    def _follow_use(self, node: ast.AST, path: KeyPath) -> bool:
        """Continue from `node`, whose value is that at `path`. Return False if all of it may be read."""
        parent = self._parents[node]
        match parent, self._parents.get(parent):
            case ast.Subscript(slice=ast.Constant(value=key)), _:
                self._follow_key(parent, path, key)
            case ast.Attribute(attr="get" | "pop"), ast.Call(args=[ast.Constant(value=key), *_]) as call:
                self._follow_key(call, path, key)
            case ast.Compare(left=ast.Constant(value=key), ops=[ast.In() | ast.NotIn()]), _:
                self._read_paths.add((*path, str(key)))
            case ast.Assign(targets=targets), _:
                return all(self._bind_target(target, path) for target in targets)
            case ast.AnnAssign(target=target), _:
                return self._bind_target(target, path)
            case ast.Tuple(elts=values), ast.Assign(targets=[ast.Tuple(elts=targets)]):
                return len(values) == len(targets) and self._bind_target(targets[values.index(node)], path)  # type: ignore[arg-type]
            case ast.Call(args=arguments) as call, _ if node in arguments:
                is_positional = not any(isinstance(argument, ast.Starred) for argument in arguments)
                return is_positional and self._follow_call(call, arguments.index(node), path)
            case ast.keyword(arg=str(name)), ast.Call() as call:
                return self._follow_call(call, name, path)
            case _:
                return False
        return True

    def _follow_key(self, node: ast.AST, path: KeyPath, key: object) -> None:
        self._pending.append((node, (*path, str(key))))
        self._read_paths.add((*path, str(key), ""))  # covers a scalar at `key`, but no nested key

    def _follow_call(self, call: ast.Call, parameter: int | str, path: KeyPath) -> bool:
        functions: list[Function] = []
        match call.func:
            case ast.Name(id=name) if name not in self._library_names:
                if functions := self._find_constructors(name):
                    parameter = parameter + 1 if isinstance(parameter, int) else parameter
                else:
                    functions = self._find_functions(name)
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super")), attr="__init__"):
                owner = self._find_outermost(call, ast.ClassDef)
                functions = self._find_inherited_constructors(owner) if owner else []
                parameter = parameter + 1 if isinstance(parameter, int) else parameter
        return self._bind_argument(functions, parameter, path)

    def _find_functions(self, name: str) -> list[Function]:
        return [
            node
            for node in self._definitions[name]
            if isinstance(node, ast.FunctionDef) and isinstance(self._parents[node], ast.Module)
        ]

    def _find_constructors(self, class_name: str) -> list[Function]:
        """Return the constructors that a call of the class may start with, or [] if one is unknown."""
        classes = [node for node in self._definitions[class_name] if isinstance(node, ast.ClassDef)]
        if len(classes) != 1 or classes[0].decorator_list or class_name in self._library_names:
            return []
        methods = [node for node in classes[0].body if isinstance(node, ast.FunctionDef)]
        own: list[Function] = [method for method in methods if method.name == "__init__"]
        return own or self._find_inherited_constructors(classes[0])

    def _find_inherited_constructors(self, owner: ast.ClassDef) -> list[Function]:
        match owner.bases:
            case [ast.Name(id=name)] if name != owner.name:
                return self._find_constructors(name)
        return []

    def _bind_argument(self, functions: Iterable[Function], parameter: int | str, path: KeyPath) -> bool:
        is_bound = False
        for function in functions:
            names = [item.arg for item in (*function.args.posonlyargs, *function.args.args)]
            name = dict(enumerate(names)).get(parameter, "") if isinstance(parameter, int) else parameter
            if function.decorator_list or name not in [
                *names,
                *(item.arg for item in function.args.kwonlyargs),
            ]:
                return False
            self._bind_variable(function, name, path)
            is_bound = True
        return is_bound

    def _bind_variable(self, function: ast.AST, name: str, path: KeyPath) -> None:
        for node in ast.walk(function):
            match node:
                case ast.Name(id=identifier, ctx=ast.Load()) if identifier == name:
                    self._pending.append((node, path))
                case ast.Global(names=names) if name in names:
                    self._read_paths.add(path)
                case ast.AugAssign(target=ast.Name(id=identifier)) if identifier == name:
                    self._read_paths.add(path)

    def _bind_target(self, target: ast.expr, path: KeyPath) -> bool:
        function = self._find_outermost(target, ast.FunctionDef)
        match target, function:
            case ast.Name(id=name), ast.FunctionDef():
                self._bind_variable(function, name, path)
                return True
            case ast.Attribute(value=ast.Name(id=name), attr=attribute), ast.FunctionDef(
                args=ast.arguments(args=[first, *_])
            ) if name == first.arg and self._has_only_passive_bases(self._parents[function]):
                self._pending += [(node, path) for node in self._attribute_loads[attribute]]
                return True
        return False

    def _has_only_passive_bases(self, owner: ast.AST) -> bool:
        """Return whether `owner` is a class whose attributes no inherited method of a library reads."""
        return isinstance(owner, ast.ClassDef) and all(
            (name := ast.unparse(base).rpartition(".")[2]) in PASSIVE_BASE_CLASSES
            or (
                name not in (owner.name, *self._library_names)
                and self._definitions[name]
                and all(map(self._has_only_passive_bases, self._definitions[name]))
            )
            for base in owner.bases
        )

    def _find_outermost[T: ast.AST](self, node: ast.AST, node_type: type[T]) -> T | None:
        outermost = None
        while node in self._parents:
            node = self._parents[node]
            outermost = node if isinstance(node, node_type) else outermost
        return outermost
