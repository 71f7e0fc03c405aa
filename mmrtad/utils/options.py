"""Options that are declared once, and serve as both a function's keywords and a command's flags.

An option is a field of an `Options` dataclass, annotated with a `Flag`::

    epochs: Annotated[int | None, Flag(COUNT, "default: by the size of the set")] = None

`--help` imports this module, so it imports nothing heavy.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import Field, dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeAlias, TypeVar

from mmrtad.errors import InputError, as_input_errors
from mmrtad.utils.urls import hide_camera_url

AnyPath: TypeAlias = Path | Any
"""A caller may give any string or path-like object; the options then hold a `Path`."""

AnyPaths: TypeAlias = tuple[Path, ...] | Any
"""One such path or several; the options then hold a tuple."""

Keywords = ParamSpec("Keywords")
Parsed = TypeVar("Parsed", bound="Options")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Kind:
    """The values that an option takes, as text or as Python values."""

    convert: Callable[[Any], Any]
    expected: str  # completes "must be ..."
    metavar: str
    is_valid: Callable[[Any], bool] = lambda value: True


def whole_number(value: object) -> int:
    """Convert to `int`, but refuse 2.5 where `int` would round it."""
    return int(str(value))


def one_of(*choices: str) -> Kind:
    """The kind of an option that takes one of these words."""
    metavar = "{" + ",".join(choices) + "}"
    return Kind(str, f"one of {', '.join(choices)}", metavar, choices.__contains__)


PATH = Kind(Path, "a path", "PATH")
TEXT = Kind(os.fspath, "a name", "NAME")
SWITCH = Kind(lambda value: value, "True or False", "", lambda value: isinstance(value, bool))
COUNT = Kind(whole_number, "a whole number above 0", "N", lambda n: n > 0)
COUNT_OR_ZERO = Kind(whole_number, "a whole number", "N", lambda n: n >= 0)
SEED = Kind(whole_number, "a whole number from 0 to 2147483647", "N", lambda n: 0 <= n < 2**31)
FRACTION = Kind(float, "above 0 and up to 1, such as 0.9", "FRACTION", lambda x: 0 < x <= 1)
SCORE = Kind(float, "a score from 0 to 1, such as 0.3", "T", lambda x: 0 <= x <= 1)


@dataclass(frozen=True)
class Flag:
    """How an option is checked, and how `--help` shows it.

    Args:
        many: It takes one value or several, and holds a tuple.
        alias: Another spelling on the command line.
        alone: Its value when the command line gives the flag without one.
    """

    kind: Kind
    help: str = ""
    metavar: str | None = None
    many: bool = False
    alias: str | None = None
    alone: str | None = None

    def parse(self, name: str, value: object) -> Any:
        """Convert and check one value, or all of them if it takes many."""
        if not self.many:
            return self._parse_one(name, value)
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        values: Any = value if is_list else [value]
        return tuple(self._parse_one(name, each) for each in values)

    def _parse_one(self, name: str, value: object) -> Any:
        try:
            if self.kind.is_valid(converted := self.kind.convert(value)):
                return converted
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"{name} must be {self.kind.expected}, not {hide_camera_url(repr(value))}."
        )


def flags_of(options: type["Options"]) -> Iterator[tuple[Field, Flag]]:
    """Each field that has a `Flag`, with it."""
    for field in fields(options):
        for flag in getattr(field.type, "__metadata__", ()):
            yield field, flag


def flag_name(field: Field) -> str:
    """`--frame-step` for a keyword-only field, and the bare name for a positional one."""
    return "--" + field.name.replace("_", "-") if field.kw_only else field.name


@dataclass(frozen=True)
class Options:
    """The base of all options. Each value is converted and checked on construction."""

    def __post_init__(self) -> None:
        for field, flag in flags_of(type(self)):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, flag.parse(flag_name(field), value))


def takes(
    options: Callable[Keywords, Parsed],
) -> Callable[[Callable[[Parsed], Result]], Callable[Keywords, Result]]:
    """Turn a function of an options object into one that takes the options as arguments."""

    def decorate(function: Callable[[Parsed], Result]) -> Callable[Keywords, Result]:
        @wraps(function)
        def call(*args: Keywords.args, **kwargs: Keywords.kwargs) -> Result:
            with as_input_errors():
                return function(options(*args, **kwargs))

        returned = function.__annotations__["return"]
        signature = inspect.signature(options).replace(return_annotation=returned)
        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate
