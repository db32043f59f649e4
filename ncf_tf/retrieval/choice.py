"""Which retriever suits a scorer."""

from ncf_tf.data import Histories
from ncf_tf.retrieval.base import Retriever
from ncf_tf.retrieval.blend import BlendRetriever
from ncf_tf.retrieval.vectors import VectorRetriever
from ncf_tf.retrieval.votes import ConstantRetriever, ExhaustiveRetriever, VoteRetriever
from ncf_tf.scoring import Scorer
from ncf_tf.scoring.blend import BlendScorer
from ncf_tf.scoring.item_to_item import ItemToItemScorer
from ncf_tf.scoring.popularity import PopularityScorer


def retriever_for(scorer: Scorer, histories: Histories, allow_repeats: bool) -> Retriever | None:
    """None if the scorer can only score every item."""
    if isinstance(scorer, BlendScorer):
        members = scorer.proposer.members
        found = [retriever_for(one, histories, allow_repeats) or ExhaustiveRetriever(one) for one in members]
        return BlendRetriever(scorer, found)
    if isinstance(scorer, ItemToItemScorer):
        return VoteRetriever(scorer)
    if isinstance(scorer, PopularityScorer):
        return ConstantRetriever(scorer.shares.numpy())
    scores_pairs = type(scorer).scores_of is not Scorer.scores_of
    return VectorRetriever(scorer, histories, allow_repeats) if scores_pairs else None
