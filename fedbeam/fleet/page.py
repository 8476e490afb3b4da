"""Serves a fleet's status as a read-only web page, on the operator's own machine.

The page has no login. It is shown with the operator's rights, so three rules guard it. It listens
only on loopback. The kernel must vouch that the browser belongs to the same user. And the request
must name a loopback host, or a web site could point its own name at this port and read the page.
"""

import math
import secrets
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fedbeam.errors import FedbeamError
from fedbeam.fleet import tables
from fedbeam.fleet.tables import Status
from fedbeam.settings.network import Address
from fedbeam.wire import loopback

_WIDTH, _HEIGHT = 440, 140


class Plot(NamedTuple):
    """One curve, with its points as SVG takes them, and the values at the ends of its axes."""

    title: str
    points: str
    last_round: int
    bottom: str
    top: str


class StatusPage(ThreadingHTTPServer):
    """The page's server. It calls `fetch` for each request, so the page is never out of date."""

    allow_reuse_address = sys.platform != "win32"  # There it would let two servers share the port.

    def __init__(self, address: Address, fetch: Callable[[], Status], lists_all: bool) -> None:
        loopback.require_known_users()
        numeric = address.numeric_loopbacks[0]
        self.address_family = socket.AF_INET6 if ":" in numeric.host else socket.AF_INET
        try:
            super().__init__(numeric, _Request)
        except OSError as error:
            raise FedbeamError(f"Cannot serve the page at {address}: {error.strerror}.") from None
        self.address = Address(numeric.host, self.server_port)
        self._fetch, self._lists_all = fetch, lists_all
        source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        self._template: jinja2.Template = jinja2.Template(source, autoescape=True)

    def render(self, nonce: str) -> str:
        shown: dict[str, Any] = {"nonce": nonce, "time": time.strftime("%H:%M:%S")}
        try:
            status = self._fetch()
        except FedbeamError as error:
            return self._template.render(shown, name="fedbeam", headline=str(error), is_well=False)
        score = f"Validation {status['servers'][0]['metric']}"
        plots = _plot(status, "score", score), _plot(status, "loss", "Training loss")
        return self._template.render(
            shown,
            name=status["servers"][0]["name"],
            headline=tables.headline(status),
            is_well=not status["troubles"],
            troubles=tables.troubles(status),
            latest=tables.latest_scores(status),
            plots=list(filter(None, plots)),
            size=(_WIDTH, _HEIGHT),
            tables=tables.tables(status, self._lists_all),
        )


class _Request(BaseHTTPRequestHandler):
    server: StatusPage
    timeout = 10

    def do_GET(self) -> None:
        own, peer = self.connection.getsockname(), self.client_address
        caller = loopback.other_end(Address(*own[:2]), Address(*peer[:2]))
        if not (caller and caller.is_ours):
            return self.send_error(
                HTTPStatus.FORBIDDEN, "Only the user who started it may see this"
            )
        if not _is_loopback(self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN, "Open this page by its loopback address")
        if self.path != "/":
            return self.send_error(HTTPStatus.NOT_FOUND)
        body = self.server.render(nonce := secrets.token_urlsafe()).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header(
            "Content-Security-Policy",
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; "
            "img-src data:; connect-src 'self'; frame-ancestors 'none'",
        )
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)
        return None

    def log_message(self, *_: Any) -> None:
        """The page asks again every two seconds, which is not worth a line."""


def _is_loopback(host: str) -> bool:
    """Any port will do, since an SSH tunnel may bring the page to another."""
    for text in (host, f"{host}:80"):
        with suppress(ValueError):
            return Address.parse(text).is_loopback
    return False


def _plot(status: Status, key: str, title: str) -> Plot | None:
    values = {point["round"]: point[key] for point in status["curve"] if key in point}
    if not values:
        return None
    last = status["curve"][-1]["round"]
    bottom, top = (
        math.floor(10 * min(values.values())) / 10,
        math.ceil(10 * max(values.values())) / 10,
    )
    scale = _HEIGHT / (top - bottom or 1)
    points = (f"{_WIDTH * n / last:.1f},{scale * (top - y):.1f}" for n, y in values.items())
    return Plot(title, " ".join(points), last, f"{bottom:.3g}", f"{top:.3g}")
