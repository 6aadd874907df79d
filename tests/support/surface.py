"""The facts that users may rely on, for each public name. Run as a module, it prints tests/released.json."""

import inspect
import json

import typer.main

import ridgedask as rd
from ridgedask.cli.main import app
from ridgedask.methods.variances.results import Statistics
from ridgedask.sources.tables.source import TableArray

# What scikit-learn adds to a class, and what only `load` calls.
UNPROMISED = ("set_", "from_dict")


def _arguments(function):
    """Each with its position, or * if it has none, and its default."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return [
        f"{'*' if each.kind == each.KEYWORD_ONLY else position}:{each.name}"
        + ("" if each.default is each.empty else f"={each.default!r}")
        for position, each in enumerate(parameters)
    ]


def _members(kind):
    own = [each for each in kind.__mro__ if each.__module__.startswith("ridgedask")]
    names = {name for each in own for name in vars(each)}
    names |= {*getattr(kind, "__dataclass_fields__", ()), *getattr(kind, "_saved", ())}
    return sorted(name for name in names if not name.startswith(("_", *UNPROMISED)))


def _flags(command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each.param_type_name == "option"]
    flags = [f"{flag}={each.default!r}" for each in options for flag in each.opts]
    return [f"{position}:{each.name}" for position, each in enumerate(arguments)] + flags


def surface():
    facts = {"open_table.column": _arguments(TableArray.column), "Ridge.statistics_": _members(Statistics)}
    for name in rd.__all__:
        value = getattr(rd, name)
        if not isinstance(value, type):
            facts[name] = _arguments(value)
        elif issubclass(value, Exception):
            facts[name] = [each.__name__ for each in value.__mro__[1:-3]]
        else:
            members = _members(value)
            facts[name] = members + (_arguments(value) if hasattr(value, "fit") else [])
            methods = [each for each in members if inspect.isfunction(getattr(value, each, None))]
            facts |= {f"{name}.{each}": _arguments(getattr(value, each)) for each in methods}
    root = typer.main.get_command(app)
    return facts | {f"ridgedask {name}".strip(): _flags(each) for name, each in {"": root, **root.commands}.items()}


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in surface().items()) + "\n}")
