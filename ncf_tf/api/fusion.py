"""Fuses a GMF and an MLP that were trained by hand."""

from ncf_tf.api.recommender import Recommender
from ncf_tf.errors import SettingsError
from ncf_tf.models import GMF, MLP, NeuMF
from ncf_tf.models.neural import FittedNetwork
from ncf_tf.models.pretraining import fused_weights


def fuse(gmf: Recommender, mlp: Recommender, alpha: float = 0.5) -> Recommender:
    """Return a fitted NeuMF whose logit is alpha * GMF's + (1 - alpha) * the MLP's.

    Its `fit` fine-tunes, where another recommender's would start again.

    Args:
        gmf: A fitted GMF.
        mlp: An MLP that was fitted on the same users and items. The result takes its preset and
            settings.
        alpha: GMF's share, from 0 to 1.

    Example:
        >>> gmf = ncf_tf.Recommender(ncf_tf.GMF()).fit(train)
        >>> mlp = ncf_tf.Recommender(ncf_tf.MLP()).fit(train)
        >>> neumf = ncf_tf.fuse(gmf, mlp).fit(train, finetune_optimizer="sgd")
    """
    linear, deep = getattr(gmf, "model", None), getattr(mlp, "model", None)
    if type(linear) is not GMF or type(deep) is not MLP:
        raise SettingsError("fuse takes a fitted Recommender of a GMF, and then one of an MLP.")
    first, second = gmf.fitted, mlp.fitted
    assert isinstance(first, FittedNetwork) and isinstance(second, FittedNetwork)
    log = second.interactions
    if not (
        log.user_ids.equals(first.interactions.user_ids) and log.item_ids.equals(first.interactions.item_ids)
    ):
        raise SettingsError("The GMF and the MLP have different users or items. Fit both on the same events.")
    model = NeuMF(**deep.model_dump(), gmf_factors=linear.factors, learn_h=linear.learn_h, alpha=alpha)
    neumf = Recommender(model, mlp.preset, **mlp.options)
    neumf.seed, neumf.shop = mlp.seed, mlp.shop
    neumf.fitted = neumf.start = fused = model.untrained(log, neumf.context(), second.horizon)
    fused.network.assign(fused_weights(first.network, second.network, alpha))
    fused.records = (*first.records, *second.records)
    fused.epochs_needed = max(first.epochs_needed, second.epochs_needed)
    return neumf.under(gmf.shop)
