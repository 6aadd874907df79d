"""The estimator that the flags ask for."""

import math
from dataclasses import dataclass
from typing import Any

import ridgedask as rd
from ridgedask.cli.inputs import flag_for, numbers
from ridgedask.errors import InputError

LINEAR_DEFAULTS = {"standardize": False, "penalty_factor": None, "solver": "auto", "form": "auto"}
# The kernel's parameter that each flag sets.
PARAMETERS = {"gamma": "gamma", "gammas": "gamma", "degree": "degree", "coef0": "coef0"}


@dataclass(frozen=True)
class KernelChoice:
    kernel: str | None
    gamma: float | None
    gammas: str | None
    degree: float | None
    coef0: float | None
    n_components: int | None

    def settings(self, settings: dict[str, Any], is_search: bool, seed: int) -> dict[str, Any]:
        """The estimator's, given those of a linear one."""
        from ridgedask.linalg.kernels import NAMED

        given: dict[str, Any] = {name: value for name, value in vars(self).items() if value is not None}
        if self.kernel is None:
            if given:
                raise InputError(f"{flag_for(next(iter(given)))} needs --kernel, such as --kernel rbf.")
            return settings
        idle = [name for name, default in LINEAR_DEFAULTS.items() if not _is(settings.get(name), default)]
        if self.kernel in (*NAMED, "precomputed"):
            used = NAMED[self.kernel][1] if self.kernel in NAMED else ()
            idle += [name for name, parameter in PARAMETERS.items() if name in given and parameter not in used]
        if idle:
            raise InputError(f"{flag_for(idle[0])} does not apply to --kernel {self.kernel}, so leave it out.")
        if self.n_components is not None:
            given["random_state"] = seed
        if self.gammas is not None:
            if not is_search or self.gamma is not None:
                raise InputError("--gammas needs --cv, such as --cv 5 or --cv loo, and takes the place of --gamma.")
            given["gammas"] = numbers("--gammas", self.gammas)
        elif is_search and self.gamma is not None:
            given["gammas"] = given.pop("gamma")
        return {name: value for name, value in settings.items() if name not in LINEAR_DEFAULTS} | given


def _is(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


@dataclass(frozen=True)
class Choice:
    alpha: str | None
    classify: bool
    balance_classes: bool
    random_state: int | None
    cv: str | None
    shuffle: bool
    forward: bool
    alphas: str | None
    groups: str | None
    scoring: str | None
    alpha_per_target: bool

    def _refuse_idle_flags(self, kernel: KernelChoice) -> None:
        for name in ("shuffle", "forward"):
            if getattr(self, name) and self.cv in (None, "loo"):
                raise InputError(f"{flag_for(name)} needs a number of folds, such as --cv 5.")
        if self.forward and (self.shuffle or self.groups):
            raise InputError("--forward splits the rows in their order, so it cannot go with --shuffle or --groups.")
        if self.random_state is not None and not self.shuffle and kernel.n_components is None:
            raise InputError("--random-state needs --n-components or --shuffle, since nothing else is random.")
        for name in ("alphas", "groups", "scoring", "alpha_per_target"):
            if getattr(self, name) and self.cv is None:
                raise InputError(f"{flag_for(name)} needs --cv, such as --cv 5 or --cv loo.")
        if self.cv is not None and self.alpha is not None:
            raise InputError("--cv chooses alpha, so give the candidates with --alphas instead of --alpha.")
        if self.alpha == "auto":
            raise InputError("--alpha takes numbers. To have it chosen, give --cv instead, such as --cv 5.")
        if self.balance_classes and not self.classify:
            raise InputError("--balance-classes needs --classify.")
        if self.alpha_per_target and self.classify:
            raise InputError("A classifier has one alpha for all its classes, so leave out --alpha-per-target.")

    def estimator(self, settings: dict[str, Any], kernel: KernelChoice) -> Any:
        self._refuse_idle_flags(kernel)
        settings = kernel.settings(settings, self.cv is not None, self.random_state or 0)
        if self.classify and kernel.kernel is not None:
            raise InputError("There is no kernel classifier, so --classify cannot go with --kernel.")
        plain, search = (rd.Ridge, rd.RidgeCV) if kernel.kernel is None else (rd.KernelRidge, rd.KernelRidgeCV)
        if self.balance_classes:
            settings = settings | {"class_weight": "balanced"}
        if self.cv is None:
            values = [1.0] if self.alpha is None else numbers("--alpha", self.alpha)
            return (rd.RidgeClassifier if self.classify else plain)(values if values[1:] else values[0], **settings)
        if self.cv != "loo" and not self.cv.isdecimal():
            raise InputError(f"--cv takes a number of folds or loo, not {self.cv!r}.")
        alphas = "auto" if self.alphas in (None, "auto") else numbers("--alphas", str(self.alphas))
        settings = settings | {"cv": None if self.cv == "loo" else int(self.cv), "scoring": self.scoring}
        if self.classify:
            return rd.RidgeClassifierCV(alphas, **settings)
        return search(alphas, alpha_per_target=self.alpha_per_target, **settings)

    def splitter(self, y_shape: tuple[int, ...]) -> Any:
        """For --forward or --shuffle. The seed is fixed, so that the same command can resume a checkpoint."""
        from ridgedask.estimators.splits import forward, shuffled

        if (count := int(self.cv or 0)) < 2:
            raise InputError(f"--cv {count} is too few folds. Use at least 2.")
        has_classes = self.classify and math.prod(y_shape[1:]) == 1
        return (
            forward(count) if self.forward else shuffled(count, self.random_state or 0, bool(self.groups), has_classes)
        )
