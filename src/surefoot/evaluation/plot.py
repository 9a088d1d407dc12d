"""A picture of one episode, for a policy and perhaps a baseline from the same start."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from surefoot.envs.simulator import EnvSpec
from surefoot.evaluation.trace import PlayedStep, shown_columns
from surefoot.experience.score import per_cost
from surefoot.storage.files import make_parent, replace_file

_MOST_OF_A_KIND = 16


class Episode:
    """The first environment's observations, actions, rewards and costs, by the names of a trace's columns."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec, self.rows = spec, list[np.ndarray]()
        seen, done = (names[:_MOST_OF_A_KIND] for names in shown_columns(spec))
        self._widths, self.names = (len(seen), len(done)), [*seen, *done, "reward", *per_cost("cost", spec.num_costs)]

    def add(self, step: PlayedStep) -> None:
        pairs = zip(self._spec.observations.leaves, step.observation, strict=True)
        kinds = [part for leaf, part in pairs if not leaf.is_image], step.action
        seen, done = (np.hstack([[], *(part[0].ravel() for part in parts)]) for parts in kinds)
        outcome = step.records.reward[0], step.records.costs[0]
        self.rows.append(np.hstack([seen[: self._widths[0]], done[: self._widths[1]], *outcome]))


def draw(path: Path, episodes: Mapping[str, Episode]) -> None:
    from matplotlib.figure import Figure

    names = next(iter(episodes.values())).names
    columns = 1 + (len(names) - 1) // 8
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(5.5 * columns + 1, 1.2 * rows + 1), layout="constrained")
    for i, name in enumerate(names):
        axes = figure.add_subplot(rows, columns, i % rows * columns + i // rows + 1)
        style = "default" if name.startswith("observation") else "steps-post"
        for label, episode in episodes.items():
            axes.plot([row[i] for row in episode.rows], label=label, drawstyle=style, linewidth=1.2)
        axes.set_title(name, loc="left", fontsize=9, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Step", fontsize=9)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(buffer := io.BytesIO(), format=path.suffix[1:].lower(), dpi=150)
    make_parent(path)
    replace_file(path, buffer.getvalue())
