"""A program that calls `fedbeam.train`, and prints what that has changed in its process.

Its arguments are the data, the run folder, and further settings as KEY=VALUE.
"""

import faulthandler
import json
import logging
import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import torch

import fedbeam


def process_state():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        # This also shows handlers that C has set. Signals above 31 are the C library's own.
        **{f"signal {n + 1}": int(status["SigCgt"], 16) >> n & 1 for n in range(31)},
        "hooks": (sys.excepthook, faulthandler.is_enabled(), sys.stdout, *logging.root.handlers),
        "torch": (
            torch.get_num_threads(),
            torch.backends.cudnn.deterministic,
            torch.backends.cudnn.allow_tf32,
            torch.backends.mkldnn.enabled,
        ),
        "random state": random.getstate(),
        "numpy's random state": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "torch's random state": torch.get_rng_state().tolist(),
    } | dict(os.environ)


def on_round(line, num_rounds):
    during.append(signal.getsignal(signal.SIGTERM))


settings, during = dict(argument.split("=") for argument in sys.argv[3:]), []
if settings.get("model") == "module":
    settings["model"] = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(32, 16))
torch.set_num_threads(3)
before = process_state()
fedbeam.train(sys.argv[1], out=sys.argv[2], rounds=2, on_round=on_round, **settings)
after = process_state()
changed = [key for key in before | after if before.get(key) != after.get(key)]
print(json.dumps(changed + ["SIGTERM while training"] * (during != [signal.SIG_DFL] * 2)))
