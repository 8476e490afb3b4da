"""Numbers and names, as a reader sees them."""

COSTS = {
    "comp_time": "computation time",
    "trans_time": "transmission time",
    "comp_load": "computation load",
    "trans_load": "transmission load",
}
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def compact(value: float, digits: int = 4) -> str:
    """Return a number such as 0.25, 1200 or 1.5M."""
    if 1e4 <= abs(value) < 1e15:
        unit, prefix = next(pair for pair in _PREFIXES if abs(value) >= pair[0])
        return f"{value / unit:.{digits}g}{prefix}"
    return f"{value + 0.0:.{digits}g}"


def printable(text: str) -> str:
    """Replace what XML or UTF-8 cannot hold, and what would turn the text around it."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def shortened(text: str, most: int) -> str:
    """Cut from the middle, since names that are alike differ at one end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def in_bytes(num_bytes: float) -> str:
    return f"{num_bytes / 1e6:,.1f} MB" if num_bytes >= 1e6 else f"{num_bytes / 1e3:.1f} KB"


def method_title(name: str) -> str:
    return name.replace("two_", "two-").replace("_", " ").replace("somp", "SOMP")


def as_text(value: object) -> str:
    """Return a setting as it is written after its flag."""
    if isinstance(value, list):
        return ",".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
