"""Brings what an earlier release saved up to the current format, in memory."""

from typing import Any

from ncf_tf.data import Interactions


def migrated(about: dict[str, Any], log: Interactions, saved_format: int) -> dict[str, Any]:
    """`about` is a state's model.json."""
    if saved_format < 2:
        # Format 1 did not record what its validation rows were like, but its split tells.
        events = len(log.user_ids) if log.split == "leave-one-out" else max(len(log) // 10, 1)
        about["horizon"] = {"events": events, "is_future": log.split == "time"}
        about["training"]["average"] = False
        if about["model"] == "history":
            about["settings"]["features"] = False
    return about
