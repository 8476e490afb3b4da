"""The main job: train on one machine, evaluate, export."""

from threadpoolctl import threadpool_limits

from fedbeam.errors import require_extra
from fedbeam.run.central import central_results
from fedbeam.run.federation import gather_federation
from fedbeam.run.folder import Summary, claim_folder, with_stored_settings
from fedbeam.run.launcher import launch
from fedbeam.run.root import OnRound, prepare_bundle, resolve
from fedbeam.run.simulation import simulate
from fedbeam.settings.commands import TrainSettings

_PATIENCE_S = 60.0


def train(settings: TrainSettings, on_round: OnRound = lambda line, num_rounds: None) -> Summary:
    """Run the whole job, and return what it has written to `summary.json`."""
    require_extra("server", "Training")
    with threadpool_limits(1):  # The number of BLAS threads can change a sum's last bit.
        settings, federation = gather_federation(with_stored_settings(settings))
        settings = resolve(settings, federation.rows.shape).with_defaults(
            {"patience_s": _PATIENCE_S}
        )
        with claim_folder(settings) as folder:
            if summary := folder.finished_summary():
                return summary
            # Compiled here, the bundle is in the cache before any agent waits for it.
            bundle = prepare_bundle(settings, federation.rows.shape)
            run = simulate if settings.in_process else launch
            summary = run(settings, federation, folder, on_round) | federation.row_counts()
            summary = central_results(summary, settings, federation, bundle, folder)
            folder.write_summary(summary)
    return summary
