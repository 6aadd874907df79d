"""Numbers as people read them."""


def format_bytes(count: float) -> str:
    """Three significant digits or more, in a form that `memory_limit` accepts."""
    power = min(max(int(count).bit_length() - 1, 0) // 10, 5)
    count, unit = count / 1024**power, ("B", "KiB", "MiB", "GiB", "TiB", "PiB")[power]
    decimals = 0 if unit == "B" or count >= 100 else 1 if count >= 10 else 2
    return f"{count:.{decimals}f} {unit}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
