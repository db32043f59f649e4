"""Undoes a run's last update, for the run and for the server."""

from dataclasses import replace
from pathlib import Path

from ncf_tf.api.recommender import Recommender
from ncf_tf.common.errors import RunError
from ncf_tf.jobs.publishing import Target
from ncf_tf.jobs.rules import RuleChanges
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs import home
from ncf_tf.runs.metrics import refreshed_metrics


def rollback(folder: Path, target: Target) -> tuple[str, Path]:
    """Return the name of the extract that was undone, and the version that serves the earlier model."""
    with run_folder.changing(folder):
        state = run_folder.previous(folder)
        if state is None:
            raise RunError(
                f"The run in {folder} has no update to undo: only its last one is kept, until it is undone "
                "or the run is retrained. To serve the run as it is, use ncf-tf export."
            )
        earlier, undone = Recommender.load(state), run_folder.metadata(folder)
        earlier.rules, earlier.forgotten = run_folder.policy(folder)
        RuleChanges().applied(earlier.rules, earlier.interactions)
        # The update may have been published elsewhere than in the run's own folder.
        went_to = home.find(folder, [undone["update_export"]]) if undone.get("update_export") else None
        target = replace(target, export_dir=target.export_dir or went_to)
        # The commit comes last, so a job that is killed before it is simply run again.
        version = target.publish(earlier, folder, target.choose(earlier, folder))
        earlier.write_results(folder, refreshed_metrics(folder, earlier.summary(), earlier.metadata))
        run_folder.restore(folder, state)
        return undone["updates"][-1]["data"], version
