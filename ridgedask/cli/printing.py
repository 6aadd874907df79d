"""Results to stdout, and messages to stderr. Users' text is never read as markup or as a terminal's codes."""

import json
import re
import sys
from typing import Any

FLAGS = {
    "missing_chunks=": "--missing-chunks ",
    "missing=": "--missing ",
    "target= (--target)": "--target",
    "Give hstack those": "Give --band those names",
    "drop= (--drop)": "--drop",
    "categorical= (--categorical)": "--categorical",
    "RidgeClassifier (--classify)": "--classify",
    "solver=": "--solver ",
    "form=": "--form ",
    "scoring=": "--scoring ",
    "select=": "--select ",
    "store_cv_results=True": "--store-cv-results",
    "alpha_per_target=True": "--alpha-per-target",
    "alphas=": "--alphas ",
    'alpha="reml"': "--alpha reml",
    'alpha="gcv"': "--alpha gcv",
    "uncertainty=True": "--uncertainty",
    "fixed_effects=False": "--no-fixed-effects",
    "standardize=True": "--standardize",
    "memory_limit=": "--memory-limit ",
    "Raise memory_limit": "Raise --memory-limit",
    "Lower memory_limit": "Lower --memory-limit",
    "give cv as a number of folds": "leave out --shuffle and --forward",
    "overwrite=True (--overwrite)": "--overwrite",
}


def _as_read_flags(found: re.Match[str]) -> str:
    pairs = re.findall(r'"(\w+)": (?:"([^"]*)"|(\w+))', found[1])
    return " ".join(f"--read-option '{key}={text or word.lower()}'" for key, text, word in pairs)


def tell(kind: str, message: object) -> None:
    """The library names Python arguments. Here the user typed flags."""
    text = re.sub(rf"(?<![\w/])({'|'.join(map(re.escape, FLAGS))})", lambda found: FLAGS[found[0]], str(message))
    text = re.sub(r'read_options=(\{"\w+": [^}]*\})', _as_read_flags, text)
    print(f"{kind}: {on_one_line(text)}", file=sys.stderr)


def show(as_json: bool, facts: Any, text: str | None) -> None:
    if as_json:
        print(json.dumps(facts, indent=1, allow_nan=False))
    elif text is not None:
        print(re.sub(r"[^\t\n]+", lambda found: on_one_line(found[0]), text))


def on_one_line(name: object) -> str:
    """With its tabs, line breaks and terminal codes escaped."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(name))


def progress_for(quiet: bool) -> bool | str:
    return False if quiet else "auto"
