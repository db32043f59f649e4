"""Brings what an earlier release saved up to the current format, in memory."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from ncf_tf.arrays import prefixed, under
from ncf_tf.backend import private_tensorflow
from ncf_tf.data import Interactions
from ncf_tf.data.dates import DAY, as_seconds
from ncf_tf.data.sketch import Sketch


def manifest(folder: Path, old: dict[str, Any], number: int) -> dict[str, Any]:
    """A run.json of format 1 or 2."""
    test: dict[str, Any] = {}
    with suppress(OSError, ValueError, TypeError):  # The model does not depend on this file.
        found = json.loads((folder / "metrics.json").read_bytes())
        json.dumps(found, allow_nan=False)
        own = ("model", "settings", "data", "epochs", "updates")
        test = {key: found[key] for key in found if key not in own} if "verdict" in found else {}

    def state(name: str, number: int, digests: Any) -> dict[str, Any]:
        return {"format": number, "name": name, "revision": name, "sha256": digests, "test": test}

    previous = None
    with suppress(OSError, ValueError, KeyError, TypeError):
        own_manifest = json.loads((folder / Path(old["previous"]).name / "run.json").read_bytes())
        previous = state(old["previous"], own_manifest["format"], own_manifest["sha256"])
    # The line may have been drawn at the log's end. The request came no later than this file was written.
    latest = (folder / "run.json").stat().st_mtime + DAY
    erased = old.get("forgotten", {})
    lines = {user: [max(latest, as_seconds(end or 0) or 0)] for user, end in erased.get("until", {}).items()}
    forgotten = {"by_salt": {erased["salt"]: lines} if lines else {}}
    facts = _facts(folder, old["state"])
    return {
        "current": state(old["state"], number, old["sha256"]),
        "previous": previous,
        "shop": {"rules": old.get("rules", {}), "forgotten": forgotten, "dates": {}},
        "runs": [facts["run"]] if facts.get("run") else [],
        "changed_in": facts.get("update_export", {}).get("way"),
    }


def model(about: dict[str, Any], log: Interactions, state: dict[str, Any]) -> dict[str, Any]:
    """A state's model.json."""
    if state["format"] < 2:
        # Format 1 did not record what its validation rows were like, but its split tells.
        events = len(log.user_ids) if log.split == "leave-one-out" else max(len(log) // 10, 1)
        about["horizon"] = {"events": events, "is_future": log.split == "time"}
        about["training"]["average"] = False
        if about["model"] == "history":
            about["settings"]["features"] = False
    about["training"].pop("rate_cuts", None)
    about["training"]["warm_epochs"] = 0
    for learned in [about, *(member["learned"] for member in about.get("members", ()))]:
        if "horizon" in learned:
            learned["validation_stats"] = learned.pop("horizon")
    if "cold_head" in about:
        about["cold_head"]["odds"] = about["cold_head"].pop("trust")
    if state["format"] == 3:
        return about
    old = about["facts"]
    facts = {key: old[key] for key in ("fallback", "lead_over_popularity", "updates") if key in old}
    # A run of format 1 goes by its data, as its versions do.
    facts |= {"run": old.get("run") or log.sketch.digest(), "revision": state["name"], "test": state["test"]}
    return about | {"preset": None, "facts": facts}


def weights(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A state's weights, and beside them those of our networks under their present names.

    A network may stand behind a prefix, as a half of NeuMF or a member of a blend.
    """
    for name in list(arrays):
        if name.endswith("user_embedding/embeddings"):
            prefix = name.removesuffix("user_embedding/embeddings")
            arrays |= prefixed(prefix, _ncf_weights(old := under(prefix, arrays)))
            if "mlp_0_user/kernel" in old and "mlp_1/kernel" not in old:
                # MLP-0's user tower gives more than it did, so this regression is fitted again.
                arrays = {n: array for n, array in arrays.items() if not n.startswith(f"{prefix}visitors/")}
        elif layer := re.fullmatch(r"(.*(?:user|item))_([0-7])/(table|kernel|bias)", name):
            # DMF's first two layers were one, whose first weight was `table`.
            tower, depth, kind = layer.groups()
            number = 1 if kind == "table" else max(int(depth) + 1, 2)
            arrays[f"{tower}_layer_{number}/{kind.replace('table', 'kernel')}"] = arrays[name]
    return arrays


def _ncf_weights(old: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Both halves' embeddings lay in one table, and h in two layers."""
    new, h, bias = {}, old.get("gmf/h", np.empty(0, np.float32)), old.get("gmf/bias", np.float32(0))
    for side in ("user", "item"):
        if (table := old.get(f"{side}_embedding/embeddings")) is not None:
            new[f"gmf_{side}/embeddings"], new[f"mlp_{side}/embeddings"] = np.hsplit(table, [len(h)])
    if "mlp_0_user/kernel" in old:
        deeper = [f"mlp_{depth}" for depth in range(1, 9) if f"mlp_{depth}/kernel" in old]
        output = deeper[-1:] or ["mlp_0_user", "mlp_0_item"]
        h = np.concatenate([h, *(old[f"{layer}/kernel"][:, 0] for layer in output)])
        bias = old[f"{output[0]}/bias"][0]
    return new | {"h/h": h, "h/bias": np.asarray(bias)}


def export_folders(folder: Path, adopted: dict[str, Any]) -> tuple[list[Path], bool]:
    """The folders that a run has a claim on, its own first, and whether it is a copy that has none."""
    facts: dict[str, Any] = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        facts = _facts(folder, json.loads((folder / "run.json").read_bytes())["state"])
    records = [record for record in (adopted, facts.get("export"), facts.get("update_export")) if record]
    found, had_folder = [], False
    for record in records:
        same_inode = folder.stat().st_ino == record.get("inode")
        had_folder |= "way" in record or not same_inode
        if "way" not in record:
            continue
        base = (folder.resolve() / record["way"]).resolve()
        back = hashlib.sha256(os.fsencode(os.path.relpath(folder.resolve(), base))).hexdigest()
        # Any two will do: the export folder may be gone, the run renamed, or the two copied together.
        if sum([back == record.get("back"), same_inode, base.is_dir()]) >= 2:
            found.append(base)
    return found, had_folder and not found


def _facts(folder: Path, state: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return dict(json.loads((folder / Path(state).name / "model.json").read_bytes())["facts"])
    return {}


def sketch(version: Path) -> Sketch:
    """A version of format 1 does not record its data, so that is read from its graph, which is never run."""
    try:
        (saved,) = (
            private_tensorflow().SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs
        )
        variables = tf.train.load_checkpoint(str(version / "variables" / "variables"))
        item_ids, starts, items = (
            variables.get_tensor(f"{name}/.ATTRIBUTES/VARIABLE_VALUE")
            for name in ("item_ids", "histories/_starts", "histories/_items")
        )
    except (DecodeError, tf.errors.OpError, RuntimeError, IndexError) as error:
        raise ValueError(error) from error
    # Both begin or end with an entry for the unknown id.
    item_ids, lengths = item_ids[:-1].tolist(), np.diff(starts[1:])
    # The users' ids are only in the graph, as the keys of one of its two lookup tables.
    constants = [node.attr["value"].tensor for node in saved.graph_def.node if node.op == "Const"]
    tables = [list(each.string_val) for each in constants if each.string_val and each.tensor_shape.dim]
    tables.remove(item_ids)
    (user_ids,) = tables
    users = np.repeat(np.arange(len(lengths)), lengths)
    return Sketch.of(map(bytes.decode, user_ids), map(bytes.decode, item_ids), users, items, None)


def barred_items(version: Path) -> tuple[str, ...]:
    """A version of format 2 does not record its rules. But its only mask over the items is theirs."""
    with suppress(tf.errors.OpError, RuntimeError, ValueError):
        variables = tf.train.load_checkpoint(str(version / "variables" / "variables"))
        kinds = variables.get_variable_to_dtype_map()
        names = [name for name in kinds if name.startswith("arrays") and kinds[name] in (tf.string, tf.bool)]
        arrays = [variables.get_tensor(name) for name in names]
        (ids,) = (array for array in arrays if array.dtype != bool)
        (eligible,) = (array for array in arrays if array.shape == ids[:-1].shape)
        return tuple(item.decode() for item in ids[:-1][~eligible])
    return ()
