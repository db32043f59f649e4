"""The `ncf-tf` command: options -> library calls -> printing.

`--help` waits for neither pandas nor TensorFlow, so whatever needs them is imported when a command runs.
The names in `ncf_tf` itself, such as `ncf_tf.Run`, do that on first use.
"""
