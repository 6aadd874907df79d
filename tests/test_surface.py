"""What was released stays, and the help and the manual name what there is."""

import json
import pickle
import re
import traceback
from pathlib import Path

import pytest
import typer.main

import ridgedask as rd
from ridgedask.cli.main import app
from ridgedask.estimators.kernel_ridge import NAMES
from ridgedask.linalg.scores import SCORES
from tests.support.surface import surface

HERE = Path(__file__).parent


def words(text):
    return set(re.findall(r"[\w-]+", text))


def page(name):
    return words((HERE.parent / "docs" / f"{name}.md").read_text())


def test_nothing_that_was_released_is_gone_or_changed():
    released, now = json.loads((HERE / "released.json").read_text()), surface()
    assert released.keys() - now.keys() == set()
    assert [(name, fact) for name, facts in released.items() for fact in facts if fact not in now[name]] == []


def test_the_reference_has_every_public_name():
    facts = surface()
    members = {fact for name in rd.__all__ for fact in facts[name] if fact.isidentifier() and fact.islower()}
    assert {*rd.__all__, *members} - page("reference") == set()


def test_the_help_and_the_manual_have_every_kernel_and_score():
    """The help is written by hand, since the kernels' module imports SciPy."""
    (flag,) = (each for each in typer.main.get_command(app).commands["fit"].params if each.name == "kernel")
    assert words(flag.help) - {"or"} == set(NAMES) <= page("kernels")
    assert set(SCORES) <= page("validation")


@pytest.mark.parametrize("name", [name for name in rd.__all__ if name.endswith(("Error", "Warning"))])
def test_errors_travel_and_print_under_their_public_names(name):
    error = pickle.loads(pickle.dumps(getattr(rd, name)("Why.")))
    assert traceback.format_exception_only(error) == [f"ridgedask.{name}: Why.\n"]


def test_a_warning_points_at_the_users_line_even_in_code_of_no_module():
    with pytest.warns(rd.GridEdgeWarning) as caught:
        exec(compile("rd.RidgeCV().fit([[0], [1], [2]], [0, 1, 2])", "users.py", "exec"), {"rd": rd})
    assert caught[0].filename == "users.py"
