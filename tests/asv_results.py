"""Writes asv result files with chosen values."""

import json
from itertools import product

NAMES = ["implementation", "batch_size", "classes", "device"]
TIME, RATIO = "losses.Focal.time_forward", "losses.Focal.track_ratio_forward"


def write_config(folder):
    (folder / "results").mkdir(exist_ok=True)
    (folder / "asv.conf.json").write_text(
        json.dumps({"version": 1, "repo": ".", "results_dir": "results"})
    )
    units = {TIME: "seconds", RATIO: "x control"}
    described = {name: {"param_names": NAMES, "unit": unit} for name, unit in units.items()}
    (folder / "results" / "benchmarks.json").write_text(json.dumps({**described, "version": 2}))


def write_run(folder, number, commit, values, cpu="Xeon", torch="2.13", version="1"):
    """`values` maps a benchmark to {implementation: value}. Each run has a new host name."""
    results = {}
    for benchmark, by_name in values.items():
        params = [[repr(name) for name in by_name], ["256"], ["10"], ["'cpu'"]]
        results[benchmark] = [
            [by_name[name[1:-1]] for name, *_ in product(*params)],
            params,
            version,
        ]
    host = folder / "results" / f"host-{number}"
    host.mkdir()
    document = {
        "version": 2,
        "commit_hash": commit,
        "date": number,
        "env_name": "env",
        "python": "3.11",
        "params": {"machine": host.name, "cpu": cpu, "num_cpu": "2", "torch": torch},
        "requirements": {},
        "result_columns": ["result", "params", "version"],
        "results": results,
    }
    (host / f"{commit[:8]}-env.json").write_text(json.dumps(document))
