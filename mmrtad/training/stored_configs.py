"""Configs as plain data: kept in a run's record, and read back without running anything."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from mmrtad.errors import InputError

_TUPLE = "()"  # JSON has none, and some of mmdet's transforms insist on them
_MAX_CONFIG_BYTES = 2**20


def to_plain(value: Any) -> Any:
    """A config, or a part of one, as values that JSON gives back unchanged."""
    if isinstance(value, Config | Mapping):
        return {str(key): to_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        items = [to_plain(each) for each in value]
        return {_TUPLE: items} if isinstance(value, tuple) else items
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__name__", None) or str(value)


def from_plain(value: Any) -> Any:
    """The reverse of `to_plain`, as built-in containers."""
    if isinstance(value, dict):
        if _TUPLE in value:
            return tuple(from_plain(value[_TUPLE]))
        return {key: from_plain(each) for key, each in value.items()}
    return [from_plain(each) for each in value] if isinstance(value, list) else value


def flatten(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting in a plain config, under the dotted name that `--cfg-options` has for it."""
    if isinstance(value, dict) and _TUPLE in value:
        value = value[_TUPLE]
    if isinstance(value, list) and any(isinstance(each, dict) for each in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, each in value.items():
            yield from flatten(each, f"{path}.{key}" if path else key)
    else:
        yield path, value


def read_saved_config(path: Path) -> dict:
    """A config file that a Runner saved, which has only literals and calls of `dict`."""
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise ValueError("too large")
        module: Any = _DictCallsToLiterals().visit(ast.parse(path.read_bytes()))
        return {line.targets[0].id: ast.literal_eval(line.value) for line in module.body}
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not as its run saved it; use another --out.") from error


class _DictCallsToLiterals(ast.NodeTransformer):
    def visit_Call(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        if node.func.id != "dict":
            return node  # which is no literal
        if node.args:  # dict({"backbone.stem": ...})
            return node.args[0]
        return ast.Dict(
            [ast.Constant(keyword.arg) for keyword in node.keywords],
            [keyword.value for keyword in node.keywords],
        )
