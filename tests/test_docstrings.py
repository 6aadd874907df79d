"""Public docstrings follow numpydoc, agree with the signatures, and have examples that run."""

import ast
import doctest
import inspect
import re

import pytest

import ridgedask as rd
from ridgedask.methods.variances.results import Statistics
from ridgedask.sources.tables.source import TableArray

SECTIONS = ["Parameters", "Returns", "Attributes", "Examples"]
VALUES = [getattr(rd, name) for name in rd.__all__]
MAIN = [each for each in VALUES if inspect.isfunction(each) or hasattr(each, "fit")]


def members(kind):
    """The public methods and properties that ridgedask wrote. scikit-learn adds the set_..._request methods."""
    found = [getattr(kind, name) for name in dir(kind) if not name.startswith(("_", "set_"))]
    functions = [getattr(each, "fget", getattr(each, "__func__", each)) for each in found]
    return [
        member
        for member, function in zip(found, functions, strict=True)
        if inspect.isfunction(function) and function.__module__.startswith("ridgedask")
    ]


def name_of(value):
    return getattr(value, "fget", value).__qualname__


METHODS = [each for value in VALUES if inspect.isclass(value) for each in members(value)]
PUBLIC = {name_of(each): each for each in [*VALUES, *METHODS, Statistics, TableArray.column]}


def sections(value):
    parts = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(value))
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def entries(section):
    """Each name, with the text after its colon. Names may share an entry, which must have an indented description."""
    found = re.findall(r"^(\S.*?)(?: : (.+))?\n(?:    .+\n)+", section + "\n", re.MULTILINE)
    assert len(found) == len(re.findall(r"^\S", section, re.MULTILINE))
    return {name.lstrip("*"): kind for names, kind in found for name in names.split(", ")}


@pytest.mark.parametrize("value", PUBLIC.values(), ids=PUBLIC)
def test_a_docstring_has_a_summary_line_and_describes_the_signature(value):
    assert re.match(r"[A-Z].+\.(\n\n|$)", inspect.getdoc(value))
    found = sections(value)
    assert [*found] == [each for each in SECTIONS if each in found]
    if inspect.isroutine(value) or value in MAIN:
        signature = inspect.signature(value)
        real = {name: each.default for name, each in signature.parameters.items() if name != "self"}
        kinds = entries(found.get("Parameters", ""))
        defaults = {name: kind.partition(", default=")[2] for name, kind in kinds.items()}
        stated = {name: ast.literal_eval(text) if text else signature.empty for name, text in defaults.items()}
        assert all(kinds.values())
        assert repr(stated) == repr(real)  # Unlike ==, this minds the order, and tells 1 from True.
        assert bool(entries(found.get("Returns", ""))) == (signature.return_annotation is not None)


@pytest.mark.parametrize("kind", [*filter(inspect.isclass, MAIN), rd.Plan, rd.Report, Statistics])
def test_every_attribute_is_described(kind):
    names = getattr(kind, "__dataclass_fields__", None) or [*kind._saved, "plan_", "report_"]
    described = entries(sections(kind)["Attributes"])
    assert [name for name in names if not name.startswith("_") and name not in described] == []


@pytest.mark.parametrize("value", MAIN)
def test_the_example_runs_by_itself(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(sections(value)["Examples"], {}, value.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed
