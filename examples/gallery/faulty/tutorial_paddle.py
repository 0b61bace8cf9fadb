"""The traits of a widely copied Paddle tutorial: probabilities, and a weight for every logit."""

import paddle


def focal_loss(pred, label, gama, alpha):
    mask = paddle.nn.functional.one_hot(label.squeeze(1), pred.shape[1]).astype(pred.dtype)
    terms = -alpha * (1 - pred) ** gama * paddle.log(pred) * mask
    return terms.sum(axis=1)
