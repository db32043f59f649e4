"""The most popular items, for everyone."""

from ncf_tf.data import Interactions
from ncf_tf.models.counted import Arrays, CountedModel
from ncf_tf.scoring.popularity import PopularityScorer


class Popularity(CountedModel):
    """score = the share of users who have the item. It has no settings.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.Popularity()).fit(train)
    """

    def scorer(self, arrays: Arrays, interactions: Interactions, allow_repeats: bool) -> PopularityScorer:
        histories = interactions.histories
        return PopularityScorer(histories.popularity / histories.n_users)
