"""Plotting a diagnosis."""

from collections.abc import Mapping
from pathlib import Path

from surefoot.errors import SettingError, import_extra
from surefoot.storage.files import writing
from surefoot.storage.outputs import output_file

_FORMATS = (".png", ".svg", ".pdf")


def require_plotting(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise SettingError(f"plot must end in one of {', '.join(_FORMATS)}, but it is {str(path)!r}.", "plot")
    output_file(path, "plot")
    import_extra("matplotlib", extra="report", needed_by="A plot")


def draw(
    path: Path, sigmas: Mapping[str, float] | None, time: int, errors: Mapping[str, float], spreads: Mapping[str, float]
) -> None:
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
    bars = compared.barh(rows, list(errors.values()), xerr=list(spreads.values()), log=far_apart)
    compared.bar_label(bars, fmt="%.3g", padding=3)
    compared.set_yticks(rows, list(errors), parse_math=False)
    compared.set(title="What each estimator leaves", xlabel="mean ‖g − g_ref‖² of an episode, ± its standard error")
    for axes in (split, compared):
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    path = path.expanduser()
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=150)
