"""The softmax focal loss."""
