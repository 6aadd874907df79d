"""The frozen names by which a checkpoint knows our functions and classes, so that the code is free to be renamed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Code = TypeVar("Code")


@dataclass(frozen=True)
class Key:
    """`renamed` maps an argument's or a field's name in the code to the name that checkpoints have for it."""

    name: str
    renamed: dict[str, str]

    def stored(self, members: dict[str, Any]) -> dict[str, Any]:
        return {self.renamed.get(name, name): value for name, value in members.items()}


KEYS: dict[Any, Key] = {}


def checkpoint_key(name: str, /, **renamed: str) -> Callable[[Code], Code]:
    """For all code that a pass of a fit is given. `name` is part of the stored format.

    After renaming an argument or a field, add `new_name="old_name"`. Change `name` only to disown the results that
    checkpoints hold, because their meaning has changed.
    """

    def register(code: Code) -> Code:
        KEYS[code] = Key(name, renamed)
        return code

    return register
