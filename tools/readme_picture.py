"""Sets three figures of a search's report side by side, as the README's picture."""

import sys
from pathlib import Path
from xml.etree import ElementTree

_STEMS = ("curves", "loss_distribution", "loss_map")
_MARGIN = 10


def compose(figures: Path) -> str:
    """They stand on a white card, which keeps them legible on a dark page."""
    parts, left, tallest = [], float(_MARGIN), 0.0
    for stem in _STEMS:
        svg = (figures / f"{stem}.svg").read_text("utf-8")
        width, height = map(float, ElementTree.fromstring(svg).attrib["viewBox"].split()[2:])
        content = svg[svg.index(">") + 1 : svg.rindex("</svg>")]
        parts.append(f'<g transform="translate({left:g} {_MARGIN})">{content}</g>')
        left, tallest = left + width, max(tallest, height)
    width, height = left + _MARGIN, tallest + 2 * _MARGIN
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
        f'viewBox="0 0 {width:g} {height:g}"><rect x="1" y="1" width="{width - 2:g}" '
        f'height="{height - 2:g}" rx="14" fill="#fff" stroke="#d0d7de"/>{"".join(parts)}</svg>\n'
    )


if __name__ == "__main__":
    picture = Path(__file__).parent.parent / "docs/pictures/munich.svg"
    picture.write_text(compose(Path(sys.argv[1], "figures")), "utf-8")
