"""The base of the Paddle layers."""

import paddle

from implementations.arguments import Alpha
from implementations.modules import Holder
from implementations.paddle_arguments import is_learned


class LossLayer(Holder, paddle.nn.Layer):
    """Weights are kept as numbers, so they go to the logits' device, are never rounded by a cast of
    the layer and stay out of `state_dict`. Weights that take a gradient are kept as they are given.
    """

    def hold_weights(self, name: str, given: Alpha) -> None:
        resolved = self.resolve_weights(name, given)
        setattr(self, name, given if is_learned(given) else resolved)
