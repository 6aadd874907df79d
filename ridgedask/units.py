"""Numbers and names as people read them."""

from collections.abc import Sequence


def format_bytes(count: float) -> str:
    """Three significant digits or more, in a form that `memory_limit` accepts."""
    power = min(max(int(count).bit_length() - 1, 0) // 10, 5)
    count, unit = count / 1024**power, ("B", "KiB", "MiB", "GiB", "TiB", "PiB")[power]
    decimals = 0 if unit == "B" or count >= 100 else 1 if count >= 10 else 2
    return f"{count:.{decimals}f} {unit}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def quoted(items: Sequence[str], most: int = 8) -> str:
    """repr keeps control characters from the terminal."""
    shown = ", ".join(repr(each if len(each) <= 60 else f"{each[:57]}...") for each in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")
