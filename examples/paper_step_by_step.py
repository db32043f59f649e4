"""He et al. 2017 in plain Keras: GMF, the MLP, their fusion into NeuMF, and the paper's test.

Only the data and the negatives come from ncf-tf. Try: python examples/paper_step_by_step.py movielens/100k
"""

import sys

import keras
import numpy as np
from keras import layers

import ncf_tf

FACTORS, EPOCHS, ALPHA = 8, 5, 0.5
keras.utils.set_random_seed(0)

# 1. The protocol (section 4.1): each user's latest item is held out for the test.
log = ncf_tf.load(sys.argv[1] if len(sys.argv) > 1 else "demo")
train, test = ncf_tf.split(log, "leave-one-out")
users, items = len(train.user_ids), len(train.item_ids)

# 2. The examples (section 3.1): an observed pair has label 1, and four fresh negatives have label 0.
examples = ncf_tf.negative_samples(train, negatives=4, batch_size=256)

user = keras.Input((), dtype="int32", name="user")
item = keras.Input((1,), dtype="int32", name="item")


def embeddings(width):
    def start():
        return keras.initializers.RandomNormal(stddev=0.01)

    p, q = layers.Embedding(users, width, start())(user), layers.Embedding(items, width, start())(item)
    return [p, layers.Flatten()(q)]


def model_of(vector):
    """The output layer, h, turns a vector into a logit."""
    return keras.Model({"user": user, "item": item}, layers.Dense(1, name="h")(vector))


def fit(model, optimizer):
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True), steps_per_execution=64)
    model.fit(examples, epochs=EPOCHS, shuffle=False, verbose=0)


def hit_ratio(model):
    """How often the held-out item is in the top 10 among 99 items that the user does not have."""
    rng, has = np.random.default_rng(0), train.histories.matrix().toarray() > 0
    who = train.user_ids.get_indexer(test.user_ids)[test.users]
    what = train.item_ids.get_indexer(test.item_ids)[test.items]
    has[who[what >= 0], what[what >= 0]] = True
    candidates = np.array(
        [[i, *rng.choice(np.flatnonzero(~has[u]), 99)] for u, i in zip(who, what, strict=True)]
    )
    pairs = {"user": np.repeat(who, 100), "item": np.maximum(candidates, 0).reshape(-1, 1)}
    scores = model.predict(pairs, batch_size=65536, verbose=0).reshape(-1, 100)
    # An item that training never saw is a miss.
    return np.mean(((scores[:, 1:] >= scores[:, :1]).sum(1) < 10) & (what >= 0))


# 3. GMF (section 3.2): the product of the two embeddings.
gmf_vector = layers.Multiply()(embeddings(FACTORS))
gmf = model_of(gmf_vector)
fit(gmf, keras.optimizers.Adam(0.001))
print(f"GMF   HR@10 {hit_ratio(gmf):.3f}")

# 4. The MLP (section 3.3): their concatenation, through layers that halve in width.
mlp_vector = layers.Concatenate()(embeddings(4 * FACTORS))
for units in (4 * FACTORS, 2 * FACTORS, FACTORS):
    mlp_vector = layers.Dense(units, activation="relu")(mlp_vector)
mlp = model_of(mlp_vector)
fit(mlp, keras.optimizers.Adam(0.001))
print(f"MLP   HR@10 {hit_ratio(mlp):.3f}")

# 5. NeuMF (section 3.4): both trained halves under one output layer, h = [alpha h_GMF ; (1 - alpha) h_MLP].
neumf = model_of(layers.Concatenate()([gmf_vector, mlp_vector]))
(h_gmf, b_gmf), (h_mlp, b_mlp) = gmf.get_layer("h").get_weights(), mlp.get_layer("h").get_weights()
h, b = np.vstack([ALPHA * h_gmf, (1 - ALPHA) * h_mlp]), ALPHA * b_gmf + (1 - ALPHA) * b_mlp
neumf.get_layer("h").set_weights([h, b])

# 6. Fine-tuning (section 3.4.1) uses plain SGD, as Adam's moments were not carried over.
fit(neumf, keras.optimizers.SGD(0.001))
print(f"NeuMF HR@10 {hit_ratio(neumf):.3f}")
