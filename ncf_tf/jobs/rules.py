"""Changes to the rules that a run stores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ncf_tf.api.recommender import Recommender
from ncf_tf.common.errors import SettingsError
from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions
from ncf_tf.data.rules import Rules, Where, unmatched
from ncf_tf.jobs.publishing import Target
from ncf_tf.runs import folder as run_folder


@dataclass(frozen=True)
class RuleChanges:
    """Each kind that is given replaces the stored rules of that kind."""

    exclude: Callable[[Interactions], Sequence[str]] | None = None
    where: Where | None = None
    max_per: Mapping[str, int] | None = None
    clear: bool = False

    def __bool__(self) -> bool:
        return self != RuleChanges()

    def applied(self, stored: Rules, log: Interactions) -> Rules:
        entries = self.exclude(log) if self.exclude else None
        rules = (Rules() if self.clear else stored).replacing(log, entries, self.where, self.max_per)
        try:
            eligible, _ = rules.eligible(log), rules.groups(log)
        except SettingsError as error:
            raise SettingsError(
                f"The run's rules ({rules}) no longer apply. {error} "
                "Or drop them, with --no-rules on train, update or export."
            ) from None
        if not eligible.any():
            raise SettingsError(f"The rules ({rules}) leave no item to recommend.")
        if unknown := unmatched(entries or (), log):
            logger.info(
                "--exclude: %d of the entries match no item yet, such as %r.", len(unknown), unknown[0]
            )
        if rules or stored:
            logger.info(
                "Rules: %s. They leave %s of %s items.", rules, f"{eligible.sum():,}", f"{len(eligible):,}"
            )
        return rules


def export_with(folder: Path, changes: RuleChanges, target: Target) -> Path:
    """Publish a run under other rules, and then store them."""
    with run_folder.changing(folder):
        model = Recommender.load(folder)
        model.rules = changes.applied(model.rules, model.interactions)
        version = target.publish(model, folder, target.choose(model, folder))
        run_folder.set_policy(folder, run_folder.Policy(model.rules, model.forgotten))
        return version
