"""Two gloo ranks with unequal numbers of ignored labels, on the recipe in docs/losses.md."""

import os
import re
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from implementations import gather

DOCS = (Path(__file__).parents[1] / "docs" / "losses.md").read_text()
(RECIPE,) = [
    code for code in re.findall(r"```python\n(.*?)```", DOCS, re.S) if "all_reduce" in code
]


def work(rank, rendezvous):
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    recipe = {}
    exec(RECIPE, recipe)
    torch.manual_seed(0)
    model, features = torch.nn.Linear(4, 5), torch.randn(2, 8, 4)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for ignored in (3, 8):
        target = torch.randint(5, (2, 8))
        target[0, :1] = target[1, :ignored] = -100
        model.zero_grad()
        recipe["mean_over_all_ranks"](parallel(features[rank]), target[rank]).backward()
        whole = gather.focal_loss(model(features.flatten(0, 1)), target.flatten())
        torch.testing.assert_close(model.weight.grad, torch.autograd.grad(whole, model.weight)[0])
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.multiprocessing.spawn(work, (sys.argv[1],), nprocs=2)
