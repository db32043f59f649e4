"""tf.data pipelines of training examples."""
