"""Numbers and names, as a reader sees them."""

_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def compact(value: float) -> str:
    """Return up to five digits, such as 0.25, 1200 or 1.5M."""
    if 1e4 <= abs(value) < 1e15:
        unit, prefix = next(pair for pair in _PREFIXES if abs(value) >= pair[0])
        return f"{value / unit:.5g}{prefix}"
    return f"{value + 0.0:.5g}"


def printable(text: str) -> str:
    """Replace what XML or UTF-8 cannot hold, and what would turn the text around it."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def shortened(text: str, most: int) -> str:
    """Cut from the middle, since names that are alike differ at one end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
