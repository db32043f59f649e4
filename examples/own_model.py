"""A model of your own: two halves of the user's embedding attend to two halves of the item's.

Run this file, or from its folder: ncf-tf compare --models own_model:AttentionMF,gmf
"""

import keras
from keras import layers

import ncf_tf


class AttentionMF(ncf_tf.NeuralModel):
    # Fields are settings: they are saved with a run, and `--set factors=64` changes one.
    factors: int = 32
    dropout: float = 0.1

    def build(self, users: int, items: int) -> keras.Model:
        user = keras.Input((), dtype="int32", name="user")
        item = keras.Input((), dtype="int32", name="item")
        p = layers.Embedding(users, 2 * self.factors)(user)
        q = layers.Embedding(items, 2 * self.factors)(item)
        halves = layers.Reshape((2, self.factors))
        attended = layers.MultiHeadAttention(num_heads=2, key_dim=8)(halves(p), halves(q))
        features = layers.Concatenate()([p * q, layers.Flatten()(attended)])
        logit = layers.Dense(1, kernel_regularizer=keras.regularizers.L2(1e-6))(
            layers.Dropout(self.dropout)(features)
        )
        return keras.Model({"user": user, "item": item}, logit)


if __name__ == "__main__":
    train, test = ncf_tf.split(ncf_tf.load("demo"))
    model = ncf_tf.Recommender(AttentionMF(), epochs=3, batch_size=1024).fit(train)
    print(ncf_tf.evaluate(model, test)["full"])
    model.save("runs/attention", overwrite=True)
    print(ncf_tf.Recommender.load("runs/attention").export("saved_models/attention"))
