"""Results that need every UE's rows in one place, which only `train` has."""

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.split import Part, rows_of
from fedbeam.run.federation import Federation
from fedbeam.run.folder import Summary
from fedbeam.seeds import stream
from fedbeam.settings.commands import TrainSettings
from fedbeam.tasks.codebook import bundle_codebook
from fedbeam.tasks.sum_rates import mean_sum_rates


def central_results(
    summary: Summary,
    settings: TrainSettings,
    federation: Federation,
    bundle: Bundle,
    predictor: BeamPredictor,
) -> Summary:
    """Return the summary with the sum rates added, for narrowband channels."""
    rows = federation.rows
    if rows.kind != "channel" or settings.probes or rows.values.shape[1] > 1:
        return summary
    held_back = [ue.values[rows_of(ue, Part.TEST), 0] for ue in federation.ues.values()]
    rates = mean_sum_rates(
        [channels for channels in held_back if len(channels)],
        predictor.predict,
        bundle_codebook(bundle).vectors,
        settings.snr_db,
        settings.link_snr_db,
        stream(settings.seed, "sum rate"),
    )
    return summary | {"link_snr_db": settings.link_snr_db, "sum_rate": rates}
