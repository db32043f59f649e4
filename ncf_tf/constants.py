"""Training's tuned constants, in one place. docs/benchmarks.md says what each is worth."""

# When a stage ends

RATE_CUT = 0.25
"""What the learning rate is multiplied by when validation stops improving."""
GRACE_STEPS = 1500
"""Steps on pairs before a flat validation score means anything: a model first learns popularity alone."""
UNVALIDATED_EPOCHS = 20
"""For a log that is too small to spare validation rows."""

# Continuing with held-out or new rows

CONTINUATION_SHARE = 0.125
"""Of the epochs that training needed."""
CONTINUATION_RATE = 0.5
"""Of the learning rate."""
SLOWEST_PACE = 0.4
"""However few the new rows, this much of that rate is left, so that a new user or item is learned."""
CATCH_UP = 2
"""Extra times that an epoch shows a new pair, since it missed every epoch that the old ones had."""
RECENT_CATCH_UP = 15
"""The same for pairs that are also their users' newest, and so say most about what comes next."""

# Predicting one part of a history from another

PAIRS_PER_DRAW = 16
"""An epoch draws a user for about this many pairs in the log."""
TARGETS_PER_USER = 6
"""When the softmax is sampled."""
HIDDEN_SHARE = 0.4
"""Of a history with no order."""
HISTORY_DROPOUT = 0.2
"""Of the past of a history in order."""
LOOK_AHEAD = 3.0
"""A target this many items past the cut counts half."""
