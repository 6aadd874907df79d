"""Plans, reports and the progress bar as people see them."""

import json
from dataclasses import replace

import dask.array as da
import pandas as pd
import pytest

import ridgedask as rd
from ridgedask.reporting.models import model_as_text
from tests.support.reference import random_problem
from tests.support.stores import write


def test_a_plan_as_text_html_and_json(tmp_path):
    x, y = random_problem(2048, 8)
    plan = rd.Ridge(memory_limit="64MiB").plan(write(tmp_path / "<b>", x, (512, 4)), y)
    text = " ".join(repr(plan).split())
    for fact in ("primal:", "2,048 samples, 8 features, 2 targets", "128 KiB in 8 chunks", "limit of 64.0 MiB"):
        assert fact in text and fact in plan._repr_html_()
    assert "&lt;b&gt;" in plan._repr_html_() and "<b>" not in plan._repr_html_()
    assert rd.Plan(**json.loads(json.dumps(plan.to_dict(), allow_nan=False))) == plan


def test_a_plan_marks_what_it_cannot_know():
    x, y = map(da.from_array, random_problem(20, 3))
    plan = rd.Ridge().plan(x[x[:, 0] > 3], y[x[:, 0] > 3])
    assert "unknown chunk sizes" in repr(plan) and plan.to_dict()["chunk_reads"] is None


def test_a_model_names_all_of_few_features_and_few_of_many():
    x, y = random_problem(70, 60)
    frame = pd.DataFrame(x).add_prefix("g")
    assert "'g48', 'g49'" in " ".join(model_as_text(rd.Ridge().fit(frame.iloc[:, :50], y)).split())
    assert "'g0', 'g1', 'g2', 'g3' and 56 more" in model_as_text(rd.Ridge().fit(frame, y))


def test_a_report_tells_what_was_done():
    x, y = random_problem(10, 40)
    x[:, 7] = 2.0
    report = rd.Ridge().fit(x, y).report_
    assert (report.form, report.passes, report.rank, report.constant_columns) == ("dual", 2, 9, [7])
    assert "2 passes over X" in repr(report) and "2 passes over X" in report._repr_html_()
    assert rd.Report.from_dict(json.loads(json.dumps(report.to_dict(), allow_nan=False))) == report


def test_a_report_tells_the_samples_that_alignment_left_out():
    report = rd.Ridge().fit(*random_problem(10, 3)).report_
    assert "aligned" not in repr(report)
    text = " ".join(repr(replace(report, samples_lost={"X": 3000, "y": 0})).split())
    assert "aligned samples left out: 3,000 of X" in text and "of y" not in text.partition("aligned")[2]


def test_the_bar_counts_every_byte_of_each_pass(tmp_path, capsys, anywhere, finely_cut):
    x, y = random_problem(16, 64)
    rd.Ridge(progress=True).fit(write(tmp_path / "x", x, (16, 8)), y)
    out, error = capsys.readouterr()
    assert not out and "Pass 2" in error and error.count("8.0/8.0 KiB") == 2


@pytest.mark.parametrize("progress", ["auto", False])
def test_no_bar_unless_asked_for_or_on_a_terminal(progress, capsys):
    rd.Ridge(progress=progress).fit(*random_problem(20, 3))
    assert capsys.readouterr() == ("", "")
