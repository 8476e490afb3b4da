"""The status page: in Chromium, and before callers who must not see it."""

import http.client
import threading

import pytest
from browsers import chromium
from selenium.webdriver.common.by import By
from services import until
from support import fedbeam

from fedbeam.errors import FedbeamError
from fedbeam.fleet.operator import as_json
from fedbeam.fleet.page import StatusPage
from fedbeam.settings.network import Address
from fedbeam.wire.v1 import fleet_pb2 as pb

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    """A page that shows its `status`, or the error that stands in its place."""

    def fetch():
        if isinstance(served.status, Exception):
            raise served.status
        return as_json(served.status)

    with StatusPage(Address("127.0.0.1", 0), fetch, lists_all=False) as served:
        served.status = pb.Status(
            servers=[pb.ServerStatus(name="cloud", metric="gain")],
            members=[pb.Member(name=f"ue{n}", connected=True, state="ok") for n in range(100)],
            curve=[pb.CurvePoint(round=n, loss=1 / n, score=n / 10) for n in range(1, 10)],
        )
        threading.Thread(target=served.serve_forever, args=[0.02]).start()
        yield served
        served.shutdown()


def ask(address, method="GET", **headers):
    connection = http.client.HTTPConnection(*address)
    connection.request(method, "/", headers=headers)
    with connection.getresponse() as response:
        return response.status, b"ue0" in response.read()


def test_the_page_follows_the_fleet_by_itself_and_shows_a_devices_text_as_text(page, tmp_path):
    def text_of(selector):
        return browser.execute_script(f"return document.querySelector('{selector}').innerText")

    with chromium(tmp_path) as browser:
        browser.get(f"http://{page.address}/")
        assert text_of("h1") == "All is well: 100 of 100 UEs connected."
        assert len(browser.find_elements(By.TAG_NAME, "polyline")) == 2

        page.status.members[99].state = "refused"
        page.status.troubles.add(text=f"ue99 was refused. {MARKUP}")
        until(lambda: text_of("h1").startswith("1 trouble"), every_s=0.2)
        assert text_of("#troubles strong") == f"ue99 was refused. {MARKUP}"
        assert text_of("#members td") == "ue99"
        assert not browser.find_elements(By.CSS_SELECTOR, "img, form, button, input")

        page.status = FedbeamError("No answer from the server.")
        until(lambda: text_of("h1") == "No answer from the server.", every_s=0.2)
        assert browser.get_log("browser") == []


def test_the_page_is_read_only_and_answers_only_to_a_loopback_name(page):
    assert ask(page.address) == ask(page.address, Host="localhost:9000") == (200, True)
    for host in ("rebound.example", f"127.0.0.1.example:{page.address.port}", ""):
        assert ask(page.address, Host=host) == (403, False)
    assert ask(page.address, "POST") == (501, False)
    assert "loopback" in fedbeam("status", "--page", "0.0.0.0:8080", status=2).stderr


def test_another_user_does_not_get_the_page(page, as_another_user):
    assert ask(as_another_user(page.address)) == (403, False)
