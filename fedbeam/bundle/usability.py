"""onnxruntime's estimate of whether a handset's accelerator would speed a model up."""

import io
import logging
import re
from pathlib import Path

from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model

_VERDICT = re.compile(r"Model should perform well with (.+) as is: (YES|MAYBE|NO)")


def mobile_usability(path: Path) -> dict[str, str]:
    """Return YES, MAYBE or NO for NNAPI and each CoreML format. The check only logs these."""
    log, logger = io.StringIO(), logging.Logger("usability", logging.INFO)
    logger.addHandler(logging.StreamHandler(log))
    analyze_model(path, logger=logger)
    return dict(_VERDICT.findall(log.getvalue()))
