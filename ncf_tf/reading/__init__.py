"""From files and frames to `Interactions`, in three steps that `loading` takes in turn:

1. `files` finds a file and `formats` opens it as a `Table`. A new file format goes in `formats`.
   Known `sources`, such as MovieLens or a matrix, are put in the usual shape.
2. `columns` decides which column plays which role, mostly by the usual `names`.
3. `events` and `identifiers` turn the `rows` into events; `items` and `catalogues` read a table of items.
"""

from ncf_tf.reading.items import read_ids
from ncf_tf.reading.loading import load, load_catalogue

__all__ = ["load", "load_catalogue", "read_ids"]
