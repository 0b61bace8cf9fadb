"""The traits of a widely copied PyTorch tutorial: alpha goes by batch position."""

import torch
from torch import nn


class FocalLoss(nn.Module):
    def __init__(self, alpha=0.25, gamma=2, num_classes=5, size_average=True):
        super().__init__()
        if isinstance(alpha, list):
            assert len(alpha) == num_classes
            self.alpha = torch.tensor(alpha)
        else:
            assert alpha < 1
            self.alpha = torch.tensor([alpha] + [1 - alpha] * (num_classes - 1))
        print("class weights:", self.alpha)
        self.gamma, self.size_average = gamma, size_average

    def forward(self, preds, labels):
        rows = preds.view(-1, preds.size(-1))
        p = rows.softmax(1).gather(1, labels.view(-1, 1))
        print("target probabilities:", p)
        losses = self.alpha * (-((1 - p) ** self.gamma) * p.log()).t()
        return losses.mean() if self.size_average else losses.sum()
