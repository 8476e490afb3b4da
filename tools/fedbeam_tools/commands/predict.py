"""`fedbeam predict`."""

import logging
from pathlib import Path

import click
from pydantic import Field

from fedbeam.settings.data import ReadSettings
from fedbeam_tools.command import Result, command

logger = logging.getLogger("fedbeam.predict")


class PredictSettings(ReadSettings):
    """Prediction"""

    model: Path = Field(description="A model.onnx, or the run folder that holds one.")
    data: Path = Field(description="Channels, or the powers of the probes or of all beams.")


def _show(result: Result) -> None:
    click.echo("\n".join("none" if beam is None else str(beam) for beam in result["beams"]))


@command(PredictSettings, _show, positional=("model", "data"))
def predict(settings: PredictSettings) -> Result:
    """Print the best beam of each row, by the training data's name for it.

    A row with no signal gets -1, or "none" if the beams have negative angles for names.
    """
    from fedbeam.bundle.predictor import BeamPredictor
    from fedbeam.evaluation.exported import read_for

    predictor = BeamPredictor(settings.model)
    rows = read_for(predictor, settings.data, settings, also_uses=())
    if not predictor.beam_names and rows.beam_names and rows.beam_names[0] != "0":
        logger.info("The model has no names for its beams, so it counts them from 0.")
    no_signal = None if any(name.startswith("-") for name in predictor.beam_names or ()) else -1
    return {"beams": [no_signal if b is None else b for b in predictor.predict_names(rows)]}
