"""Xue et al. 2017 in plain Keras: two towers over the rating matrix, their cosine, and the normalised loss.

The matrix is dense here, so this suits small logs. Try: python examples/dmf_step_by_step.py movielens/100k
"""

import sys

import keras
from keras import layers, ops

import ncf_tf

FACTORS, WIDTH, EPOCHS, FLOOR = 64, 128, 3, 1e-6
keras.utils.set_random_seed(0)

# 1. The protocol: each user's latest item is held out, and every rating counts.
log = ncf_tf.load(sys.argv[1] if len(sys.argv) > 1 else "demo", dislikes=False)
train, test = ncf_tf.split(log, "leave-one-out")

# 2. The matrix Y holds the ratings, and 0 where there is none. A strength is a rating over the highest one.
histories = train.histories
Y = histories.matrix(histories.strengths * histories.top_rating).toarray()


def tower(ids, rows):
    """Look up rows of the matrix. The first layer is linear, and the second has a bias and a ReLU."""

    def start():
        return keras.initializers.RandomNormal(stddev=0.01)

    x = layers.Embedding(*rows.shape, weights=[rows], trainable=False)(ids)
    x = layers.Dense(WIDTH, use_bias=False, kernel_initializer=start())(x)
    return layers.Dense(FACTORS, "relu", kernel_initializer=start())(x)


# 3. One tower reads the user's row, and one the item's column. The prediction is their cosine.
user = keras.Input((), dtype="int32", name="user")
item = keras.Input((), dtype="int32", name="item")
cosine = layers.Dot(1, normalize=True)([tower(user, Y), tower(item, Y.T)])
network = keras.Model({"user": user, "item": item}, ops.maximum(cosine, FLOOR))

# 4. The normalised cross-entropy is the usual one, with a rating over the highest rating as the label.
examples = ncf_tf.negative_samples(train, negatives=7, batch_size=1024, ratings=True)
examples = examples.map(lambda ids, labels: ({**ids, "item": ids["item"][:, 0]}, labels))
network.compile(keras.optimizers.Adam(0.0002), "binary_crossentropy", steps_per_execution=32)
network.fit(examples, epochs=EPOCHS, shuffle=False, verbose=0)

# 5. The test: is the held-out item in the top 10, among 99 items that the user lacks?
found = ncf_tf.evaluate(ncf_tf.Recommender.from_network(network, train), test)
print(f"DMF HR@10 {found['sampled']['hr@10']:.3f}")
