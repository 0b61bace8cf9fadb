"""A Paddle layer with a column of labels."""

import paddle


class FocalLoss(paddle.nn.Layer):
    def __init__(self, gamma=2.0, weight=None):
        super().__init__()
        self.gamma, self.weight = gamma, weight

    def forward(self, logits, label):
        shifted = logits - logits.detach().max(axis=1, keepdim=True)
        log_total = shifted.exp().sum(axis=1, keepdim=True).log()
        log_p = paddle.take_along_axis(shifted, label, 1, broadcast=False) - log_total
        losses = -((1 - log_p.exp()).clip(min=1e-30) ** self.gamma) * log_p
        if self.weight is not None:
            losses = losses * self.weight[label].astype(losses.dtype)
        return losses.mean()
