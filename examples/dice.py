"""Any loss can be checked against a plain version of itself.

python -m harness compare examples/dice.py:fast_dice --reference examples/dice.py:plain_dice
"""

import torch
import torch.nn.functional as F


def plain_dice(logits, target):
    probs = logits.softmax(1).movedim(1, -1).reshape(-1, logits.shape[1])
    truth = F.one_hot(target.flatten(), logits.shape[1]).to(probs)
    overlap, size = (probs * truth).sum(0), probs.sum(0) + truth.sum(0)
    return 1 - ((2 * overlap + 1) / (size + 1)).mean()


def fast_dice(logits, target):
    """Without the one-hot tensor."""
    classes = logits.shape[1]
    probs = logits.softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    hits, labels = probs.gather(1, target.unsqueeze(1)).flatten(), target.flatten()
    overlap = hits.new_zeros(classes, dtype=torch.float64).index_add(0, labels, hits.double())
    size = probs.sum([0, *range(2, probs.ndim)]) + torch.bincount(labels, minlength=classes)
    return 1 - ((2 * overlap.to(size) + 1) / (size + 1)).mean()
