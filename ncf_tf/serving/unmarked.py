"""Release 0.1.0 did not record a version's data, so it is read back from the SavedModel itself."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ncf_tf.serving.sketch import Sketch


def read_sketch(version: Path) -> Sketch:
    """Raise OSError or ValueError if the version is damaged. Its graph is parsed, never run."""
    try:
        (saved,) = SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs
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
    return Sketch.of_events(map(bytes.decode, user_ids), map(bytes.decode, item_ids), users, items, None)
