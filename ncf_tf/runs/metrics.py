"""metrics.json after a run has changed."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ncf_tf.common.progress import logger
from ncf_tf.runs.folder import METRICS, to_json


def refreshed_metrics(
    folder: Path, summary: Mapping[str, Any], metadata: Mapping[str, Any]
) -> dict[str, Any]:
    """The figures of the first training, with the run's present summary and updates."""
    return {**_tested(folder), **summary, "updates": metadata.get("updates", [])}


def _tested(folder: Path) -> dict[str, Any]:
    try:
        found = json.loads((folder / METRICS).read_bytes())
        to_json(found).encode()
        if all(
            type(value) in (int, float) for each in found.get("test", {}).values() for value in each.values()
        ):
            return found
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, AttributeError, RecursionError):
        pass
    # The model does not depend on this file, so it is no reason to stop a nightly job.
    logger.warning("%s is damaged. It is written anew, without the test's figures.", folder / METRICS)
    return {}
