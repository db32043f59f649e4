"""How popular an item should be, to judge by its features alone."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from ncf_tf.arrays import Floats

FOLDS, RIDGE, ITERATIONS = 4, 2.0, 30


def expected_log_sales(features: sparse.csr_array, users: Floats) -> Floats:
    """A ridge regression of log `users`, which the first rows of `features` have, for all of its rows.

    Those first rows are each predicted by a fit that left them out, so they are on a par with the others.
    """
    sales, fold = np.log(users / users.mean() + 0.1), np.arange(len(users)) % FOLDS
    sales, expected = sales - sales.mean(), np.zeros(features.shape[0], np.float32)
    for number in range(FOLDS):
        rows, others = np.flatnonzero(fold != number), np.flatnonzero(fold == number)
        predicted = features @ lsqr(features[rows], sales[rows], RIDGE**0.5, iter_lim=ITERATIONS)[0]
        expected[others] = predicted[others]
        expected[len(users) :] += predicted[len(users) :] / FOLDS
    return expected
