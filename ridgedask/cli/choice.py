"""The estimator that the flags ask for."""

from dataclasses import dataclass
from typing import Any

import ridgedask as rd
from ridgedask.cli.inputs import numbers
from ridgedask.errors import InputError


@dataclass(frozen=True)
class Choice:
    alpha: str | None
    classify: bool
    balance_classes: bool
    cv: str | None
    alphas: str | None
    groups: str | None
    scoring: str | None
    alpha_per_target: bool

    def _refuse_idle_flags(self) -> None:
        if self.groups == "":
            raise InputError("--groups is empty. Give the path of an array, or leave the flag out.")
        for name in ("alphas", "groups", "scoring", "alpha_per_target"):
            if getattr(self, name) and self.cv is None:
                raise InputError(f"--{name.replace('_', '-')} needs --cv, such as --cv 5 or --cv loo.")
        if self.cv is not None and self.alpha is not None:
            raise InputError("--cv chooses alpha, so give the candidates with --alphas instead of --alpha.")
        if self.balance_classes and not self.classify:
            raise InputError("--balance-classes needs --classify.")
        if self.alpha_per_target and self.classify:
            raise InputError("A classifier has one alpha for all its classes, so leave out --alpha-per-target.")

    def estimator(self, settings: dict[str, Any]) -> Any:
        self._refuse_idle_flags()
        if self.balance_classes:
            settings = settings | {"class_weight": "balanced"}
        if self.cv is None:
            values = [1.0] if self.alpha is None else numbers("--alpha", self.alpha)
            return (rd.RidgeClassifier if self.classify else rd.Ridge)(values if values[1:] else values[0], **settings)
        if self.cv != "loo" and not self.cv.isdecimal():
            raise InputError(f"--cv takes a number of folds or loo, not {self.cv!r}.")
        alphas = "auto" if self.alphas in (None, "auto") else numbers("--alphas", str(self.alphas))
        settings = settings | {"cv": None if self.cv == "loo" else int(self.cv), "scoring": self.scoring}
        if self.classify:
            return rd.RidgeClassifierCV(alphas, **settings)
        return rd.RidgeCV(alphas, alpha_per_target=self.alpha_per_target, **settings)
