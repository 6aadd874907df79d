"""Keep what a command writes apart from what it reads."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ridgedask.cli.inputs import Opener
from ridgedask.errors import InputError, PathNotFoundError, RidgeDaskError
from ridgedask.sources.locations import is_url
from ridgedask.sources.paths import matches
from ridgedask.sources.redaction import redacted
from ridgedask.sources.tables.files import names_a_table
from ridgedask.storage.places import Place

# The commands' parameters that name an input, and those that may name a column or give numbers instead.
INPUTS = ("model", "x", "y", "summaries", "scheduler_file")
MAYBE_INPUTS = ("weights", "groups", "covariates", "penalty_factor")


def refuse_writing_to_inputs(given: dict[str, Any], *outputs: str | None) -> None:
    """`given` holds the command's parameters by name."""
    opener = Opener.of(given)
    for output in (Place(each, opener.options) for each in outputs if each):
        for name in (*INPUTS, *MAYBE_INPUTS):
            texts = given.get(name) or ()
            for text in [texts] if isinstance(texts, str) else texts:
                for place in _places(text, output, opener):
                    is_replaced = output.holds(place)
                    if (is_replaced or place.holds(output)) and (name in INPUTS or _is_data(text, opener)):
                        harm = f"{'replace' if is_replaced else 'lie inside'} {redacted(text)}"
                        raise InputError(
                            f"Cannot write {output.name}: it would {harm}, which this command reads. An input is "
                            "never replaced or added to, so choose another path."
                        )


def _places(text: str, output: Place, opener: Opener) -> Iterator[Place]:
    """Where an input lies, if that is on the output's file system."""
    # A chain such as zip://X::data.zip ends with the file itself.
    location = text.rpartition("::")[2] if is_url(text) else text
    if Place(location, opener.options).files.protocol == output.files.protocol:
        with suppress(PathNotFoundError):
            yield from (Place(each, opener.options) for each in matches(location, opener.options) or [location])


def _is_data(text: str, opener: Opener) -> bool:
    """An output may share its name with a column, as in --groups site -o site."""
    try:
        return names_a_table(text) or opener.array(text) is not None
    except RidgeDaskError:
        return False
