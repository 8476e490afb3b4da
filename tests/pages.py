"""Reads reports."""

import csv
import html
import re


def numbers(folder, stem):
    with (folder / "figures" / f"{stem}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def words(folder):
    return html.unescape(re.sub(r"<[^>]*>", "", (folder / "report.html").read_text()))


def figures(folder):
    return {path.stem for path in folder.glob("figures/*.svg")}
