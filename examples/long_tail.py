"""Trains one small classifier on a long-tailed cut of scikit-learn's digits, with three losses.

python examples/long_tail.py [reports/long_tail.png]
"""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from sklearn.datasets import load_digits

import lossbench

SEEDS, STEPS, LEARNING_RATE, HIDDEN = range(5), 300, 0.5, 32
TRAINING_COUNTS = np.geomspace(120, 3, 10).round().astype(int)
TEST_COUNT = 50


def long_tailed_split(seed):
    """Digit 0 is the commonest in training and 9 the rarest. The test set is balanced."""
    images, digits = load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    by_digit = [rng.permutation(np.flatnonzero(digits == digit)) for digit in range(10)]
    train = np.concatenate([rows[:n] for rows, n in zip(by_digit, TRAINING_COUNTS, strict=True)])
    test = np.concatenate([rows[-TEST_COUNT:] for rows in by_digit])
    features = (images / 16).astype(np.float32)
    return (features[train], digits[train]), (features[test], digits[test])


def initial_weights(seed):
    rng = np.random.default_rng(seed)
    shapes = [(64, HIDDEN), (HIDDEN,), (HIDDEN, 10), (10,)]
    return [rng.normal(0, 0.1, shape).astype(np.float32) for shape in shapes]


def logits_of(weights, features):
    first, first_bias, second, second_bias = weights
    return (features @ first + first_bias).clip(min=0) @ second + second_bias


def train(framework, criterion, weights, data, steps=STEPS):
    """Plain gradient descent from the given start: the trained weights, and each step's loss."""
    if framework == "PyTorch":
        weights = [torch.tensor(array, requires_grad=True) for array in weights]
        features, labels = map(torch.tensor, data)
        optimizer = torch.optim.SGD(weights, LEARNING_RATE)
        clear = optimizer.zero_grad
    else:
        import paddle

        weights = [paddle.to_tensor(array, stop_gradient=False) for array in weights]
        features, labels = map(paddle.to_tensor, data)
        optimizer = paddle.optimizer.SGD(LEARNING_RATE, parameters=weights)
        clear = optimizer.clear_grad
    curve = []
    for _ in range(steps):
        clear()
        loss = criterion(logits_of(weights, features), labels)
        loss.backward()
        optimizer.step()
        curve.append(loss.item())
    return [array.detach().numpy() for array in weights], curve


def criteria(losses):
    alpha = lossbench.class_weights(TRAINING_COUNTS)
    return {
        "cross-entropy": losses.CrossEntropyLoss(),
        "focal": losses.FocalLoss(gamma=2.0),
        "focal + class weights": losses.FocalLoss(gamma=2.0, alpha=alpha),
    }


def accuracies():
    frameworks = {"PyTorch": lossbench}
    if find_spec("paddle"):
        from lossbench import paddle as paddle_losses

        frameworks["Paddle"] = paddle_losses
    rows = []
    for seed in SEEDS:
        (training, (features, labels)), start = long_tailed_split(seed), initial_weights(seed)
        for framework, losses in frameworks.items():
            models = {"before training": start} | {
                name: train(framework, criterion, start, training)[0]
                for name, criterion in criteria(losses).items()
            }
            for name, weights in models.items():
                is_right = logits_of(weights, features).argmax(1) == labels
                rows += [
                    (framework, name, seed, d, is_right[labels == d].mean()) for d in range(10)
                ]
    return pd.DataFrame(rows, columns=["framework", "loss", "seed", "digit", "accuracy"])


def main(path):
    frame = accuracies()
    parts = {
        "all digits": frame,
        "3 commonest": frame[frame.digit < 3],
        "3 rarest": frame[frame.digit > 6],
    }
    table = {}
    for name, rows in parts.items():
        by_seed = rows.groupby(["framework", "loss", "seed"], sort=False).accuracy.mean()
        spread = by_seed.groupby(["framework", "loss"], sort=False).agg(["mean", "std"])
        table[name] = spread.apply(lambda row: f"{row['mean']:.1%} ± {row['std']:.1%}", axis=1)
    print(f"Test accuracy over {len(SEEDS)} seeds (mean ± standard deviation)")
    print(pd.DataFrame(table).to_string())

    sns.set_theme(style="whitegrid", palette="colorblind")
    grid = sns.relplot(
        frame,
        x="digit",
        y="accuracy",
        hue="loss",
        col="framework",
        kind="line",
        errorbar="sd",
        height=4,
    )
    labels = [f"{digit}\n{count}" for digit, count in enumerate(TRAINING_COUNTS)]
    grid.set(
        xticks=range(10),
        xticklabels=labels,
        xlabel="digit, and its training examples",
        ylim=(0, 1.02),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    grid.savefig(path, dpi=110)
    print(f"Saved {path}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "reports/long_tail.png"))
