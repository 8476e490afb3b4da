"""Renews an enrolled device's certificate in the background, while its command runs.

Only the files in the device's folder change. The command notices that by itself.
"""

import functools
import logging
import random
import threading
import time
from pathlib import Path
from typing import NoReturn

from fedbeam.errors import FedbeamError, is_transient
from fedbeam.pki.credentials import ENROLMENT, SERVING_ROLES, CertificateInfo, held_certificate

logger = logging.getLogger(__name__)

_CHECK_EVERY_S = 1.0
_SERVERS_PAUSE_S, _OTHERS_PAUSE_S = 60.0, 600.0


def keep_renewed(folder: Path | None) -> None:
    """If this is an enrolled folder, renew its certificate when that is due: now, and later."""
    if folder and (folder / ENROLMENT).exists():
        _renewer(folder.resolve()).check()


class Renewer:
    """Decides when one device asks its CA. A server asks all along, to hear of revocations."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._last_warning = folder, ""
        self._asked_with: CertificateInfo | None = None
        self._ask_again_at = 0.0

    def check(self) -> None:
        """A failure is logged once, and left to a later check."""
        try:
            if self._is_time_to_ask(held_certificate(self._folder)):
                from fedbeam.wire.enrolment import renew  # Until now, its memory was not needed.

                renew(self._folder)
                self._last_warning = ""
        except (FedbeamError, OSError) as error:
            if str(error) != self._last_warning:
                may_pass = " This device will keep trying." * is_transient(error)
                logger.warning("%s%s", error, may_pass)
            self._last_warning = str(error)

    def keep_checking(self) -> NoReturn:
        while True:
            time.sleep(_CHECK_EVERY_S)
            self.check()

    def _is_time_to_ask(self, own: CertificateInfo) -> bool:
        is_serving = own.identity.role in SERVING_ROLES
        if not is_serving and time.time() < own.renews_at:
            return False
        if own == self._asked_with and time.monotonic() < self._ask_again_at:
            return False
        # However short its life, a certificate gets ten tries between its halfway and its end.
        pause_s = min(_SERVERS_PAUSE_S if is_serving else _OTHERS_PAUSE_S, own.lifetime_s / 20)
        # The jitter keeps devices that enrolled together from asking together.
        self._ask_again_at = time.monotonic() + pause_s * random.uniform(0.5, 1)
        self._asked_with = own
        return True


@functools.cache
def _renewer(folder: Path) -> Renewer:
    renewer = Renewer(folder)
    threading.Thread(target=renewer.keep_checking, daemon=True).start()
    return renewer
