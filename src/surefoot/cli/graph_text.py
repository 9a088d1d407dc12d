"""Rankings and answers, for a person and for a program."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from surefoot.graph import Answer, Hop, Rankings

_WAYS = {"walker": "walker", "with_fallback": "walker with fallback", "scorer": "scorer", "floor": "relation frequency"}


def table(found: Rankings, split: str) -> str:
    lines = [f"{f'{found.questions:,} {split} facts':<22}{'MRR':>8}{'Hits@1':>8}{'Hits@3':>8}{'Hits@10':>8}"]
    for way, label in _WAYS.items():
        if ranks := getattr(found, way):
            lines.append(f"{label:<22}{''.join(f'{figure:8.3f}' for figure in dataclasses.astuple(ranks))}")
    return "\n".join([*lines, f"The walker found a path to {found.reached:.0%} of the answers."])


def ranks_data(found: Rankings | None) -> dict[str, Any] | None:
    """Rankings as JSON data, with the walker's own figures at the top level."""
    if found is None:
        return None
    data = dataclasses.asdict(found)
    return data.pop("walker") | data


def answers(given: Sequence[Answer]) -> str:
    names = [_shown(one.entity) for one in given]
    width, lines = max(map(cell_len, names), default=0), []
    for name, one in zip(names, given, strict=True):
        score = "known" if one.known else f"{one.score:.3f}"
        lines.append(f"{score}  {name}{' ' * (width - cell_len(name))}  {_path(one.path)}")
    return "\n".join(lines) or "There are no answers."


def _path(hops: Sequence[Hop] | None) -> str:
    if not hops:
        return "(no path)" if hops is None else "(the head itself)"
    edges = (
        f"{'<-' if hop.backwards else '-'}{_shown(hop.relation)}{'-' if hop.backwards else '->'} {_shown(hop.end)}"
        for hop in hops
    )
    return " ".join([_shown(hops[0].start), *edges])


def _shown(name: str) -> str:
    """Escape unprintable characters, so that a name cannot control the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)
