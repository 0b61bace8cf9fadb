"""The same tutorial, on an API that Paddle has removed."""

import paddle


def focal_loss(pred, label, gama, alpha):
    layers = paddle.fluid.layers
    mask = layers.one_hot(label, pred.shape[1])
    return layers.reduce_sum(-alpha * (1 - pred) ** gama * layers.log(pred) * mask, dim=1)
