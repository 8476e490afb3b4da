"""`fedbeam train`: trains a model on one machine, evaluates it and exports it."""

from contextlib import nullcontext
from dataclasses import replace

from threadpoolctl import threadpool_limits

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import SearchSpec
from fedbeam.data.array_shape import check_array
from fedbeam.data.fit import check_columns
from fedbeam.data.reading.names import shown
from fedbeam.data.seen_rows import INHERITED_FILE, SEEN_FILE
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import InputError, require_extra
from fedbeam.report.writing import add_report, report_if_stopped
from fedbeam.run.bundles import read_bundle
from fedbeam.run.central import central_results, central_training, describe_test_rows
from fedbeam.run.federation import Federation, gather_federation
from fedbeam.run.folder import RunFolder, Summary, claim_folder, with_stored_settings
from fedbeam.run.launcher import Run, launcher
from fedbeam.run.planning import (
    CompileModule,
    prepare_bundle,
    resolve,
    resumed_bundle,
    with_masks,
)
from fedbeam.run.root import OnRound, ignore_round
from fedbeam.run.simulation import simulate
from fedbeam.run.site_results import site_results
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.task import CUSTOM
from fedbeam.tasks.choose import data_for

_PATIENCE_S = 60.0


def train(
    settings: TrainSettings, on_round: OnRound = ignore_round, module: CompileModule | None = None
) -> Summary:
    """Run the whole job, and return what it has written to `summary.json`."""
    is_compiled = settings.bundle or settings.init or settings.resume
    require_extra("service" if is_compiled else "server", "Training")
    with threadpool_limits(1):  # The number of BLAS threads can change a sum's last bit.
        settings, federation = plan(with_stored_settings(settings))
        with claim_folder(settings) as folder:
            if not (summary := folder.finished_summary()):
                with (
                    nullcontext(simulate)
                    if settings.in_process
                    else launcher(federation.for_root(settings), federation, folder)
                ) as run:
                    bundle = prepare_bundle(settings, federation.rows.shape, module)
                    with report_if_stopped(folder, settings):
                        summary = carry_out(settings, federation, bundle, folder, on_round, run)
                folder.write_summary(summary)
            add_report(folder, settings)
    return summary


def plan(settings: TrainSettings) -> tuple[TrainSettings, Federation]:
    """Read and partition the rows, and fill in every default."""
    if settings.device:
        require_extra("server", "--device")
    if settings.ray or settings.device:
        settings = TrainSettings.of(settings, in_process=True)
    settings, federation = gather_federation(settings)
    if not resumed_bundle(settings):  # A run that has begun goes on with the array that it has.
        stored = settings.bundle or settings.init
        model = data_for(read_bundle(stored).manifest.spec) if stored else None
        check_array(federation.rows, model)
    settings = resolve(settings, federation.rows.shape)
    # The model's own list is checked too, but only once it has been compiled.
    check_columns(federation.rows, SearchSpec(use=settings.use, ahead=settings.ahead).columns)
    settings = with_masks(settings)
    return settings.with_defaults({"patience_s": _PATIENCE_S}), federation


def carry_out(
    settings: TrainSettings,
    federation: Federation,
    bundle: Bundle,
    folder: RunFolder,
    on_round: OnRound = ignore_round,
    run: Run = simulate,
) -> Summary:
    """Train and evaluate. A simulation reads none of the user's files here, so any node can."""
    if settings.device and CUSTOM in (settings.model_name, bundle.manifest.objective):
        raise InputError("--device runs only the built-in models and loss. Leave it out for yours.")
    if settings.device and settings.runs_search:
        raise InputError("--device does not go with --search, --use or --ahead. Leave it out.")
    for rows in filter(None, (federation.rows, federation.validation)):
        check_columns(rows, bundle.manifest.columns)
    if settings.test:
        test = federation.rows.take(rows_of(federation.rows, Part.TEST))
        check_columns(replace(test, source=shown(settings.test)), bundle.manifest.columns)
    if not folder.is_laid_out:
        if settings.init or federation.inherited:
            federation.inherited.save(folder.path / INHERITED_FILE)
        folder.lay_out(settings, bundle)
    summary = run(federation.for_root(settings), federation, folder, on_round)
    federation.seen_rows(settings).save(folder.path / SEEN_FILE, summary["parameters_sha256"])
    summary |= federation.row_counts() | describe_test_rows(settings, federation.rows)
    central = central_training(settings, federation, bundle)
    add_results = site_results if federation.sites else central_results
    return add_results(summary, settings, federation, bundle, folder, central)
