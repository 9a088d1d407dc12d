"""Run folders with made-up logs."""

import json

import numpy as np

from surefoot.storage.records import to_toml


def write_run(folder, *, level=0.0, rows=40, failure=None, scored=True, **settings):
    """Its return climbs to 100 + `level`. With a cost limit, it has a cost too."""
    settings = {"algorithm": "trpo", "env": "Hopper-v5", "seed": 0, "max_kl": 0.01, "cost": None} | settings
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(to_toml(settings), encoding="utf-8")
    update, noise = np.arange(1, rows + 1), np.random.default_rng(settings["seed"]).normal(size=(3, rows))
    progress = update / rows
    columns = {"update": update, "steps": 100 * update, "seconds": update / 2, "episodes": 0 * update + 1}
    columns |= {"episode_return": (100 + level) * progress**0.5 + 3 * noise[0], "success_rate": np.nan * update}
    columns |= {"kl": 0.01 + 0.001 * noise[1], "entropy": 2 - progress, "accepted": noise[2] < 1.5}
    costs = [20.0] if "cost_limit" in settings else []
    if costs:
        columns["episode_cost"] = 60 - 40 * progress + noise[1]
    lines = [",".join(f"{cell:.6g}" for cell in row).replace("nan", "") for row in np.array([*columns.values()]).T]
    (folder / "metrics.csv").write_text("\n".join([",".join(columns), *lines, ""]))
    if failure:
        (folder / "failure.txt").write_text(failure)
    elif scored:
        (folder / "score.json").write_text(
            json.dumps({"mean_return": 100 + level, "mean_costs": costs, "success_rate": None})
        )
