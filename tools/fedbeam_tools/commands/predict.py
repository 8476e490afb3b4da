"""`fedbeam predict`."""

from pathlib import Path

import click
from pydantic import Field

from fedbeam.settings.reading import ReadSettings
from fedbeam_tools.command import Result, command


class PredictSettings(ReadSettings):
    """Prediction"""

    model: Path = Field(description="A model.onnx, or the run folder that holds one.")
    data: Path = Field(description="Channels, or the powers of the probes or of all beams.")


def _show(result: Result) -> None:
    click.echo("\n".join(map(str, result["beams"])))


@command(PredictSettings, _show, positional=("model", "data"))
def predict(settings: PredictSettings) -> Result:
    """Print the best beam of each row, or -1 for a row with no signal."""
    from fedbeam.bundle.predictor import BeamPredictor
    from fedbeam.evaluation.exported import read_for

    predictor = BeamPredictor(settings.model)
    rows = read_for(predictor, settings.data, settings)
    columns = {str(k): v for k, v in rows.columns.items() if k in predictor.extra_inputs}
    return {"beams": predictor.predict(rows.values, **columns).tolist()}
