"""Makes a server wait after the round whose number is in the file `$HOLD_FILE`. See `Hold`."""

import os
import time
from contextlib import suppress
from pathlib import Path

from fedbeam.run.checkpoint import RoundLog

_add = RoundLog.add


def add_and_wait(log, finished):
    line = _add(log, finished)
    with suppress(FileNotFoundError):
        while Path(os.environ["HOLD_FILE"]).read_text() == str(line["round"]):
            time.sleep(0.02)
    return line


RoundLog.add = add_and_wait
