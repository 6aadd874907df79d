"""Turn the text of the command line into arrays and numbers."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import ridgedask as rd
from ridgedask.errors import InputError

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator

FIRST_BAND = "X"


def numbers(flag: str, text: str, others: str = "") -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} takes numbers separated by commas{others}, not {text!r}.") from None


def storage_options(pairs: list[str] | None) -> dict[str, Any]:
    """true, false, null and JSON objects are parsed. Anything else stays text, as a key of digits must."""
    options = {}
    for pair in pairs or ():
        key, separator, value = pair.partition("=")
        # The messages leave the text out, since it may be a secret.
        if not separator:
            raise InputError("--storage-option takes KEY=VALUE.")
        try:
            options[key] = json.loads(value.lower()) if value.lower() in ("true", "false", "null") else value
            options[key] = json.loads(value) if value.startswith("{") else options[key]
        except ValueError:
            raise InputError(f"The value of --storage-option {key} starts with {{ but is not JSON.") from None
    return options


def pairs_of(flag: str, form: str, texts: list[str] | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in texts or ():
        key, separator, value = text.partition("=")
        if not separator:
            raise InputError(f"{flag} takes {form}, not {text!r}.")
        found.setdefault(key, []).append(value)
    return found


def read_options(texts: list[str] | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, values in pairs_of("--read-option", "KEY=VALUE", texts).items():
        options[key] = values if key == "nullstr" else values[-1]
        if key in ("skip", "max_line_size") and values[-1].isdecimal():
            options[key] = int(values[-1])
        elif key == "header":
            options[key] = {"true": True, "false": False}.get(values[-1].lower())
    return options


def row_slice(text: str) -> slice:
    try:
        start, stop = (int(part) if part.strip() else None for part in text.split(":"))
    except ValueError:
        raise InputError(f"--rows takes A:B, such as 0:1000 or 1000:, not {text!r}.") from None
    return slice(start, stop)


def lag_list(text: str) -> list[int]:
    with suppress(ValueError):
        start, colon, stop = text.partition(":")
        return [*range(int(start), int(stop))] if colon else [*map(int, text.split(","))]
    raise InputError(f"--lags takes whole numbers, such as 0,1,2, or the range 0:3 for the same, not {text!r}.")


def flag_for(name: str) -> str:
    return f"--{name.removesuffix('_name').replace('_', '-')}"


def _axis(text: str | None) -> str | int | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]+", text) else text


@dataclass(frozen=True)
class Opener:
    """The flags that say how to open the data, under the names of the commands' parameters."""

    options: dict[str, Any]
    transpose: bool = False
    transpose_y: bool = False
    rows: str | None = None
    missing_chunks: str = "warn"
    sample_dim: str | None = None
    sum_axis: str | None = None
    missing_value: str | None = None
    covariates: str | None = None
    weights: str | None = None
    groups: str | None = None
    lags: str | None = None
    target: list[str] | None = None
    features: list[str] | None = None
    drop: list[str] | None = None
    categorical: list[str] | None = None
    where: list[str] | None = None
    read_option: list[str] | None = None
    id_name: str | None = None
    keep: list[str] | None = None
    band: list[str] | None = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        own = {each.name: given[each.name] for each in fields(cls) if each.name in given}
        for name, value in own.items():
            if value == "":
                raise InputError(f"{flag_for(name)} is empty. Give it a value, or leave it out.")
        return cls(storage_options(given["storage_option"]), **own)

    def given(self) -> list[str]:
        """The flags that were set, of those that concern the rows."""
        idle = ("options", "missing_chunks")
        return [flag_for(name) for name, value in vars(self).items() if value and name not in idle]

    def bands(self) -> dict[str, str]:
        """The location of each further band, by its name."""
        found = pairs_of("--band", "NAME=PATH", self.band)
        for name, locations in found.items():
            if name in ("", FIRST_BAND) or len(locations) > 1:
                raise InputError(f"--band needs a name of its own for each band, and {name!r} is empty or taken.")
        return {name: locations[0] for name, locations in found.items()}

    def array(self, location: str, **options: Any) -> Any:
        """Commas may join several .bed files. In any other name, a comma is part of the name."""
        beds = re.split(r"(?<=\.bed),", location)
        source = beds if beds[1:] else location
        return rd.open_array(source, storage_options=self.options, missing_chunks=self.missing_chunks, **options)

    def features_array(self, location: str) -> Any:
        markers = self.missing_value and numbers("--missing-value", self.missing_value)
        axes = {"sample_dim": _axis(self.sample_dim), "sum_axis": _axis(self.sum_axis)}
        return self.array(location, transpose=self.transpose, missing_value=markers, **axes)

    def numbers_or_array(self, flag: str, text: str) -> Any:
        try:
            return numbers(flag, text)
        except InputError:
            return self.array(text)

    def model(self, location: str) -> "Estimator":
        model = rd.load(location, storage_options=self.options)
        if isinstance(model, rd.Summary):
            raise InputError(f"{location} is a summary, not a model. Fit it with `ridgedask fit --summary`.")
        return model
