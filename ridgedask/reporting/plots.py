"""Plots: how a search went, and the shares of R² of a banded model."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgedask.errors import InputError, OutputExistsError, StoreError
from ridgedask.model import Array
from ridgedask.sources.request import needed

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator

CURVE, CHOSEN = "#1f5f99", "#c8501e"
FORMATS = (".png", ".svg", ".pdf")


def _alpha_axis(axes: Any, alphas: Array) -> None:
    """Comes before any drawing, which would fix the margins on a linear scale."""
    positive = alphas[alphas > 0]
    if len(positive) == len(alphas):
        axes.set(xscale="log", xlim=(alphas[0] / 2, alphas[-1] * 2))
    elif len(positive):
        # Zero gets room for its label, however many decades there are.
        axes.set_xscale("symlog", linthresh=positive[0], linscale=max(np.log10(positive[-1] / positive[0]) / 8, 0.5))
        axes.set_xlim(-positive[0] / 3, positive[-1] * 2)
    else:
        axes.set_xticks([0])
    axes.set_xlabel("alpha")


def _keep_the_peak_in_view(axes: Any, alphas: Array, middle: Array, top: float, lowest: float) -> None:
    """An overfitted score can be so bad that the rest looks flat. Such points become marks on the floor."""
    gaps = middle.max() - middle
    floor = middle.max() - 2 * max(gaps[-1], np.median(gaps), top - middle.max())
    if floor < top and lowest < floor:
        axes.set_ylim(floor, top + 0.05 * (top - floor))
        if (below := alphas[middle < floor]).size:
            axes.plot(below, np.full(len(below), floor), "v", color=CURVE, clip_on=False, label="off the scale")


def _curve(axes: Any, model: "Estimator", alphas: Array, scores: Array) -> None:
    _alpha_axis(axes, alphas)
    low, median, high = np.percentile(scores.reshape(len(alphas), -1), [10, 50, 90], axis=1)
    is_one, chosen = scores.ndim == 1, np.quantile(model.alpha_, 0.5, method="lower")
    axes.plot(alphas, median, "o-", color=CURVE, markersize=4, label=None if is_one else "median target")
    if not is_one:
        axes.fill_between(alphas, low, high, color=CURVE, alpha=0.15, linewidth=0, label="middle 80% of targets")
    axes.axvline(chosen, color=CHOSEN, linestyle="--", label=f"{'' if is_one else 'median '}chosen alpha: {chosen:.4g}")
    _keep_the_peak_in_view(axes, alphas, median, high.max(), low.min())
    axes.set(ylabel=model.scoring_, title="Validation score")
    axes.figure.legend(loc="outside lower left", ncols=4, frameon=False)


def _spreads(by_alpha: Any, by_score: Any, model: "Estimator", alphas: Array) -> None:
    counts = [np.count_nonzero(model.alpha_ == alpha) for alpha in alphas]
    _alpha_axis(by_alpha, alphas)
    by_alpha.vlines(alphas, 0, counts, color=CURVE, linewidth=min(150 / len(alphas), 14))
    by_alpha.set(ylabel="targets", title="Chosen alphas", ylim=(0, None))
    by_score.hist(model.best_score_, bins=min(40, max(len(model.best_score_) // 4, 8)), color=CURVE)
    title = "Best scores" if model.select == "best" else "Scores at the chosen alphas"
    by_score.set(xlabel=model.scoring_, ylabel="targets", title=title)
    for axes in (by_alpha, by_score):
        axes.yaxis.get_major_locator().set_params(integer=True)


def _figure(panels: int) -> tuple[Any, Any]:
    figures = needed("matplotlib.figure", "plot", "A plot")
    figure = figures.Figure(figsize=(2.5 + 3.5 * panels, 4), dpi=120, layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def candidates_figure(model: "Estimator") -> Any:
    """The best score so far against the number of candidates. It levels off once the search has settled."""
    figure, (axes,) = _figure(1)
    best = np.nanmean(np.maximum.accumulate(model.cv_scores_.reshape(len(model.candidates_), -1)), axis=1)
    axes.plot(np.arange(1, len(best) + 1), best, "o-", color=CURVE, markersize=3, drawstyle="steps-post")
    axes.set(xlabel="candidates tried", ylabel=f"mean {model.scoring_}", title="Best validation score so far")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return figure


def shares_figure(bands: list[str], shares: Array) -> Any:
    """Each band's mean share of R², and with several targets, how its shares (bands, t) are spread over them."""
    shares = shares[:, ~np.isnan(shares).any(axis=0)]
    figure, axes = _figure(1 + (shares.shape[1] > 1))
    colours = [f"C{each}" for each in range(len(bands))]
    axes[0].barh(range(len(bands)), shares.sum(axis=1) / max(shares.shape[1], 1), color=colours)
    axes[0].set_yticks(range(len(bands)), bands, parse_math=False)
    axes[0].set(xlabel="mean share of R²", title="Each band's share of R²", ylim=(len(bands) - 0.5, -0.5))
    for spread in axes[1:]:
        spread.hist(shares.T, min(60, max(shares.shape[1] // 4, 8)), histtype="step", color=colours, log=True)
        spread.set(xlabel="share of R²", ylabel="targets", title="Over the targets")
    return figure


def validation_figure(model: "Estimator") -> Any:
    """The curve, and with an alpha for each target, the spread of the alphas and of the best scores."""
    alphas, first = np.unique(model.alphas_, return_index=True)
    panels = 1 if model.cv_scores_.ndim == 1 else 3
    figure, axes = _figure(panels)
    _curve(axes[0], model, alphas, model.cv_scores_[first])
    if panels > 1:
        _spreads(axes[1], axes[2], model, alphas)
    return figure


def save_validation_plot(model: "Estimator", location: str, overwrite: bool) -> None:
    if not hasattr(model, "cv_scores_"):
        raise InputError("There is no validation curve to plot: this was not fitted with --cv.")
    check_plot(location, overwrite)
    save_plot((candidates_figure if hasattr(model, "candidates_") else validation_figure)(model), location)


def check_plot(location: str, overwrite: bool) -> None:
    path = Path(location).expanduser()
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot draw {location}: the name must end in one of {', '.join(FORMATS)}.")
    if path.exists() and not overwrite:
        raise OutputExistsError(f"{location} already exists. Pass --overwrite to replace it.")
    needed("matplotlib.figure", "plot", "A plot")


def save_plot(figure: Any, location: str) -> None:
    path, picture = Path(location).expanduser(), io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower())
    try:
        path.write_bytes(picture.getvalue())
    except OSError as error:
        raise StoreError(f"Cannot write {location}: {error.strerror}.") from None
