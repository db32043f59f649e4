import numpy as np
from serving.exports import untrained

from ncf_tf.data import demo

GENRES = 10


def test_a_visitor_gets_the_genre_of_a_short_history():
    """The embeddings are planted: an item's is its genre, and a user's the share of each genre."""
    log = demo(users=300, items=100, events=4000)
    genres = log.item_ids.str[1:].astype(int) % GENRES
    model = untrained("gmf", log)
    items = np.eye(model.model.factors, dtype=np.float32)[genres]
    users = log.histories.matrix() @ items / log.histories.lengths[:, None]
    model.network.get_layer("gmf_user").set_weights([users])
    model.network.get_layer("gmf_item").set_weights([items])
    model.network.get_layer("h").h.assign(np.ones(model.model.factors))
    for genre in range(GENRES):
        table = model.recommend(history=[f"i{genre}", f"i{genre + GENRES}"], k=5)
        assert set(table["item_id"].str[1:].astype(int) % GENRES) == {genre}
