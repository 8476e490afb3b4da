"""What the operators' commands do before they have reached a server."""

import pytest
from services import free_address
from support import fedbeam

from fedbeam.errors import Terminated
from fedbeam.fleet.page import StatusPage


@pytest.mark.parametrize("command", [("job", "pin"), ("exclude",)])
def test_a_name_that_is_not_utf8_is_refused(command):
    refused = fedbeam(*command, "ue\udcff", "--server", free_address(), status=2)

    assert "UTF-8" in refused.stderr


def test_the_page_waits_for_a_server_that_is_not_up_yet(monkeypatch):
    shown = []

    def show_once(page):
        shown.append(page.render("nonce"))
        raise Terminated

    monkeypatch.setattr(StatusPage, "serve_forever", show_once)
    fedbeam("status", "--server", free_address(), "--page", free_address())

    assert "No answer from" in shown[0]
