"""Reading a JSON object whose lists are too long to hold in memory."""

import io
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NoReturn, TextIO

from mmrtad.errors import InputError

MAX_VALUE = 2**26  # characters in one item of a list
_CHUNK = 2**20
_LONGEST_NUMBER = 64
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_decode = json.JSONDecoder().raw_decode


def stream_object(path: Path, lists: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Yield each key of a file's object with its value, and one of `lists` with each item."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        scanner = _Scanner(path, io.TextIOWrapper(file, encoding, "surrogateescape", newline=""))
        for _ in scanner.members("{", "}"):
            key = scanner.value()
            scanner.take(":")
            if isinstance(key, str) and key in lists:
                yield from ((key, scanner.value()) for _ in scanner.members("[", "]"))
            else:
                yield str(key), scanner.value()
        if scanner.peek():
            scanner.refuse("there is more after its end")


class _Scanner:
    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._text, self._position, self._passed = "", 0, 0

    def _read_on(self) -> bool:
        rest = self._text[self._position :]
        if more := self._file.read(max(_CHUNK, len(rest))):
            self._passed += self._position
            self._text, self._position = rest + more, 0
        return bool(more)

    def refuse(self, reason: str) -> NoReturn:
        place = self._passed + self._position + 1
        raise InputError(
            f"{self._path} is not valid JSON results: {reason}, from character {place:,}."
        )

    def peek(self) -> str:
        """The next character that is no space; blank at the end."""
        while (found := _NOT_SPACE.search(self._text, self._position)) is None:
            self._position = len(self._text)
            if not self._read_on():
                return ""
        self._position = found.start()
        return found[0]

    def take(self, expected: str) -> str:
        """Pass over one of these characters."""
        if not (symbol := self.peek()):
            self.refuse("it ends too early")
        if symbol not in expected:
            self.refuse(f"expecting {' or '.join(map(repr, expected))}")
        self._position += 1
        return symbol

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stop before each member of an object or a list, for the caller to read it."""
        self.take(opening)
        if self.peek() == closing:
            self.take(closing)
            return
        yield
        while self.take("," + closing) == ",":
            yield

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._position)
                if end + _LONGEST_NUMBER < len(self._text) or not self._read_on():
                    self._position = end
                    return value
            except RecursionError:
                self.refuse("it is nested too deeply")
            except UnicodeError as error:
                self.refuse(str(error))
            except ValueError as error:  # which may only mean that the chunk ends here
                if len(self._text) - self._position > MAX_VALUE:
                    self.refuse(f"a value is broken, or longer than {MAX_VALUE:,} characters")
                if not self._read_on():
                    self.refuse(getattr(error, "msg", "a number is too long").lower())
