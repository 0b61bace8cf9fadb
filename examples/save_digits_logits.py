"""Trains a small classifier on scikit-learn's digits, and saves its logits and labels.

python examples/save_digits_logits.py reports/digits.npz
python -m harness compare --data reports/digits.npz
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits

from lossbench import FocalLoss


def main(path: Path) -> None:
    images, digits = load_digits(return_X_y=True)
    features, target = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(digits)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    optimizer, criterion = torch.optim.Adam(model.parameters(), 0.01), FocalLoss(gamma=2.0)
    for _ in range(100):
        optimizer.zero_grad()
        criterion(model(features), target).backward()
        optimizer.step()

    logits = model(features).detach().numpy()
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, logits=logits, target=digits)
    print(f"Saved {path}; training accuracy {np.mean(logits.argmax(1) == digits):.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "reports/digits.npz"))
