"""Pages and figures as a browser and a spreadsheet see them."""

import json
from xml.etree import ElementTree

import pytest
from browsers import chromium
from pages import numbers

from fedbeam.report.figures import Bar, Bars, Figure, Section, Series, Table
from fedbeam.report.page import write_page


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as driver:
        yield driver


@pytest.fixture(scope="module")
def hostile_page(tmp_path_factory, hostile):
    """Has the name wherever a page takes text."""
    series = [
        Series(label=label, x=[hostile[:24]], y=[1.0], interval=[0.1], notes=[hostile])
        for label in (hostile, "_\x00\ud800</svg>")
    ]
    told = dict.fromkeys(("title", "caption", "x_label", "y_label"), hostile)
    blocks = [
        Figure(stem="lines", series=series, log_y=True, **told),
        Bars(stem="bars", bars=[Bar(hostile, 1, hostile)], **told),
        Table(stem="table", title=hostile, caption=hostile, rows=[{hostile: hostile, "n": -1}]),
        hostile,
    ]
    folder = tmp_path_factory.mktemp("page")
    write_page(folder / "report.html", hostile, [hostile], [Section(hostile, blocks)])
    return folder


@pytest.mark.parametrize("name", ["probe_run", "hostile_page"])
def test_a_page_asks_for_nothing_fits_a_phone_and_shows_names_as_text(
    request, browser, hostile, name
):
    page = (request.getfixturevalue(name) / "report.html").as_uri()
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)

    browser.get(page)

    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    sent = [each["params"] for each in events if each["method"] == "Network.requestWillBeSent"]
    asked = [each["request"]["url"] for each in sent if each["documentURL"] == page]
    assert [url for url in asked if not url.startswith("data:")] == [page]
    assert not browser.get_log("browser")  # It would list what the page's policy has blocked.
    assert browser.title == browser.find_element("tag name", "h1").text == hostile
    assert not browser.find_elements("css selector", "img, script, [onerror]")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert min(svg.size["height"] for svg in browser.find_elements("tag name", "svg")) > 50


def test_names_stay_text_in_svg_and_csv(hostile_page, hostile):
    texts = list(ElementTree.parse(hostile_page / "figures/lines.svg").getroot().itertext())

    assert texts.count(hostile) == 6  # Title, two axes, two notes and the legend.
    assert "_\ufffd\ufffd</svg>" in texts
    assert numbers(hostile_page, "table") == [{f"'{hostile}": f"'{hostile}", "n": "-1"}]
