"""What is popular now, for everyone."""

from typing import ClassVar

from pydantic import Field

from ncf_tf.counting.trends import recent_users
from ncf_tf.data import Histories, Interactions
from ncf_tf.models.counted import Arrays, CountedModel, Grid
from ncf_tf.scoring.popularity import PopularityScorer


class RecentPopularity(CountedModel):
    """score = the share of users who have the item, each counting 2^(-newer / half_life).

    `newer` is the share of the log that came after the user took the item.

    Args:
        half_life: As a share of the log. None chooses it on validation rows.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.RecentPopularity(half_life=0.05)).fit(train)
    """

    name: ClassVar[str] = "recent-popularity"
    needs_times: ClassVar[bool] = True

    half_life: float | None = Field(None, gt=0)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"half_life": (0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1)}

    def scorer(self, arrays: Arrays, interactions: Interactions, allow_repeats: bool) -> PopularityScorer:
        histories = interactions.histories
        assert self.half_life is not None
        return PopularityScorer(recent_users(histories, self.half_life) / histories.n_users)
