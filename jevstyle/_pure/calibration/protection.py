"""Keeping `fit` from buying accuracy with the recall of one option."""

import numpy as np

from _pinrun.stats.metrics import Integers
from jevstyle._pure.calibration.sampling import NO_OPTION, Flags
from jevstyle._pure.calibration.significance import binomial_tail

# The part of its recall that an option must keep.
_KEPT = 0.75
# An option is rare if the option of a typical row has this many times its labels.
_RARE = 5
_FEW = 5
_LEVEL = 0.05


def label_counts(labels: Integers, options: int) -> Integers:
    return np.bincount(labels[labels != NO_OPTION], minlength=options)


def given_up(own: Integers, new: Integers, labels: Integers, options: int) -> Flags:
    """The options that the `new` answers give up, where the model's are `own`.

    An option with no labels is one. So is a rare one that may have lost a quarter of its recall,
    and a common one that clearly has. A model that says one thing of every row has all of that
    option's recall for nothing, so a common option may fall to the level of the others.
    """
    rows = label_counts(labels, options)
    before, after = (label_counts(labels[each == labels], options) for each in (own, new))
    known = rows > 0
    if known.sum() < 2:
        return np.asarray(~known)
    recall_before, recall_after = before / np.maximum(rows, 1), after / np.maximum(rows, 1)
    # A few labels can hide a recall that the model has, so it gets one more at its mean recall.
    had = before + recall_before[known].mean() * (rows < _FEW)
    is_lost = after - 2 * np.sqrt(after * (1 - recall_after)) < _KEPT * had  # two standard errors
    is_rare = rows * _RARE < rows @ rows / rows.sum()
    of_others = (recall_after.sum() - recall_after) / (known.sum() - 1)
    floor = _KEPT * np.minimum(recall_before, of_others)
    is_clearly_lost = binomial_tail(after, rows, floor) < _LEVEL / options
    return np.asarray(~known | (is_rare & is_lost) | is_clearly_lost)


def protected_options(own: Integers, new: Integers, labels: Integers, exempt: Flags) -> Flags:
    """The options whose answers must stand as the model gave them, so that none is given up."""
    protected = np.zeros(len(exempt), np.bool_)
    while True:
        answers = np.where(protected[own], own, new)
        more = given_up(own, answers, labels, len(exempt)) & ~exempt & ~protected
        if not more.any():
            return protected
        protected |= more
