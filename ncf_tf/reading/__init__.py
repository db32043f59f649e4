"""Files and frames -> Interactions. `tables` opens a file of any format; the rest says what it means."""

from ncf_tf.reading.lists import read_ids
from ncf_tf.reading.loading import load, load_catalogue

__all__ = ["load", "load_catalogue", "read_ids"]
