"""Turn the text of the command line into arrays and numbers."""

import json
from dataclasses import dataclass
from typing import Any

import ridgedask as rd
from ridgedask.errors import InputError


def numbers(flag: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} takes numbers separated by commas, not {text!r}.") from None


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


def _row_slice(text: str) -> slice:
    try:
        start, stop = (int(part) if part.strip() else None for part in text.split(":"))
    except ValueError:
        raise InputError(f"--rows takes A:B, such as 0:1000 or 1000:, not {text!r}.") from None
    return slice(start, stop)


@dataclass(frozen=True)
class Opener:
    transpose: bool
    rows: str | None
    missing_chunks: str
    options: dict[str, Any]

    def array(self, location: str, transpose: bool = False) -> Any:
        return rd.open_array(
            location, transpose=transpose, storage_options=self.options, missing_chunks=self.missing_chunks
        )

    def aligned(self, x: str, **others: str | None) -> list[Any]:
        """X, then each of the others or None, cut to the chosen rows."""
        from ridgedask.sources.dataset import open_aligned, open_features

        arrays = [self.array(x, self.transpose), *(each and self.array(each) for each in others.values())]
        if self.rows is None:
            return arrays
        # Cutting would hide lengths that differ.
        for role, array in zip(others, arrays[1:], strict=True):
            if array is not None:
                open_aligned(array, role, open_features(arrays[0]), numeric=False)
        return [None if array is None else rd.open_array(array, rows=_row_slice(self.rows)) for array in arrays]

    def numbers_or_array(self, flag: str, text: str) -> Any:
        try:
            return numbers(flag, text)
        except InputError:
            return self.array(text).compute()

    def model(self, location: str) -> Any:
        model = rd.load(location, self.options)
        if isinstance(model, rd.Summary):
            raise InputError(f"{location} is a summary, not a model. Fit it with `ridgedask fit --summary`.")
        return model
