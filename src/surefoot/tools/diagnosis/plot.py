"""Plotting a diagnosis."""

from collections.abc import Mapping
from pathlib import Path

from surefoot.storage.files import writing

Figures = Mapping[str, float]


def draw(path: Path, sigmas: Figures | None, time: int, errors: Figures, standard_errors: Figures) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    split, compared = figure.subplots(1, 2)
    split.set(title=f"Where the noise comes from, at step {time}", xlabel="σ of z·G")
    if sigmas is None:
        split.text(0.5, 0.5, "not measured", ha="center", transform=split.transAxes)
        split.set(xticks=[], yticks=[])
    else:
        split.bar_label(split.barh(list(sigmas), list(sigmas.values())), fmt="%.3g", padding=3)
    rows = range(len(errors))
    far_apart = 0 < 100 * min(errors.values()) < max(errors.values())
    bars = compared.barh(rows, list(errors.values()), xerr=list(standard_errors.values()), log=far_apart)
    compared.bar_label(bars, fmt="%.3g", padding=3)
    compared.set_yticks(rows, list(errors), parse_math=False)
    compared.set(title="What each estimator leaves", xlabel="mean ‖g − g_ref‖² of an episode, ± its standard error")
    for axes in (split, compared):
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=150)
