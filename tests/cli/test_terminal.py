"""What reaches the terminal."""

import io
import os
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest

import ridgedask as rd
from tests.support import command
from tests.support.command import attempt, run


@pytest.mark.parametrize(("encoding", "level"), [("ascii", rb"\u0141\xf3d\u017a"), ("cp1252", b"\\u0141\xf3d\\u017a")])
def test_a_level_that_cannot_be_encoded_is_escaped(data, monkeypatch, encoding, level):
    Path("t.csv").write_text("size,city,price\n1,Łódź,2\n2,Oslo,5\n3,Łódź,7\n4,Oslo,8\n", encoding="utf-8")
    terminal = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(command, "redirect_stdout", nullcontext), monkeypatch.setattr("sys.stdout", terminal)
    run("fit", "t.csv", "--target", "price", "-o", "m")
    assert level in terminal.buffer.getvalue()


@pytest.mark.skipif(os.name != "posix", reason="needs file names with control codes")
def test_file_names_lose_their_control_codes(data):
    name, escaped = "a\x1b[2J\x9b\n\u202e", r"a\x1b[2J\x9b\n\u202e"
    os.mkdir("parts"), os.rename("X", name)
    Path("parts/1.csv").write_text("a,b\n1,2\n2,4\n"), Path(f"parts/{name}.csv").write_text("a,b\n1,2\n2,x y\n")
    error = attempt("plan", "parts", "--target", "b").error
    assert escaped in error and error[:-1].isprintable()
    plan = run("plan", name, "y")
    assert r"a\x1b[2J" in plan and plan.replace("\n", "").isprintable()
    run("fit", name, "y", "-o", "m")
    assert run("predict", "m", name, "-o", f"{name}.npy").endswith(f" {escaped}.npy\n")


def test_each_distinct_warning_is_printed_once(data, monkeypatch):
    def noisy(*_, **__):
        for text in ("One.", "Two.", "One."):
            with warnings.catch_warnings(action="always"):
                warnings.warn(text, rd.RidgeDaskWarning, stacklevel=1)

    monkeypatch.setattr(rd.Ridge, "save", noisy)
    for _ in range(2):
        assert attempt("fit", "X", "y", "-o", "m").error == "warning: One.\nwarning: Two.\n"
