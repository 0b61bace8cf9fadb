"""The sigmoid focal loss."""
