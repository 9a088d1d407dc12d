"""A graph's training, dev and test facts, from a folder or from one file."""

import dataclasses
import difflib
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from surefoot.errors import SurefootError
from surefoot.graph.env.triples import ROLES, Order, Table, Triple, read_triples, tidy
from surefoot.paths import located

SPLITS = {"train": "train|training", "dev": "dev|val|valid|validation", "test": "test|testing"}
_HELD_OUT_SHARE, _MOST_HELD_OUT, _FEWEST_TO_JUDGE = 0.1, 5000, 20
_PLAIN = str.maketrans("‘’“”‐–—", "''\"\"---", "\u00ad\u200b")


@dataclasses.dataclass(frozen=True, eq=False)
class Names:
    """Entities or relations, numbered in sorted order."""

    kind: str
    names: Sequence[str]

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def number(self, name: str) -> int:
        if (found := self.numbers.get(tidy(str(name)))) is None:
            nearest = ", ".join(map(repr, self._nearest(tidy(str(name)).casefold()[:200])))
            raise SurefootError(f"The graph has no {self.kind} named {name!r}. The nearest are {nearest}.")
        return found

    def look_alikes(self) -> list[str]:
        """A warning, if two names differ only in typography."""
        for name in self.names:
            if not name.isascii():
                plain = unicodedata.normalize("NFKC", name).translate(_PLAIN)
                if plain != name and plain in self.numbers:
                    return [f"The {self.kind} names {plain!r} and {name!r} look alike, but are taken for two."]
        return []

    def _nearest(self, name: str) -> list[str]:
        """The three closest names, those that contain it first. Only the best by letter pairs are compared in full."""
        pairs = {name[i : i + 2] for i in range(len(name) - 1)}
        folded = [known.casefold() for known in self.names]
        shared = np.array([sum(pair in known for pair in pairs) - len(known) / 100 for known in folded])
        likeness = {
            int(i): (name in folded[i], difflib.SequenceMatcher(None, name, folded[i]).ratio())
            for i in np.argsort(-shared, kind="stable")[:200]
        }
        return [self.names[i] for i in sorted(likeness, key=likeness.__getitem__, reverse=True)[:3]]


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    entities: Names
    relations: Names
    facts: dict[str, np.ndarray]
    """For each split, distinct rows of (head, relation, tail) in sorted order."""
    doubts: tuple[str, ...] = ()
    """Warnings for the user."""

    @staticmethod
    def of(splits: dict[str, list[Triple]], doubts: Iterable[str] = ()) -> "Dataset":
        """A dev or test split that is not given is taken out of the training facts, whatever their order."""
        every = list(itertools.chain(*splits.values()))
        entities = Names("entity", sorted({triple[0] for triple in every} | {triple[2] for triple in every}))
        relations = Names("relation", sorted({triple[1] for triple in every}))
        entity, relation = entities.numbers, relations.numbers
        numbered = {split: [(entity[h], relation[r], entity[t]) for h, r, t in own] for split, own in splits.items()}
        facts = {split: _distinct(np.array(own, np.int32).reshape(-1, 3)) for split, own in numbered.items()}
        train, doubts = facts["train"], [*doubts, *entities.look_alikes(), *relations.look_alikes()]
        size = min(int(_HELD_OUT_SHARE * len(train)), _MOST_HELD_OUT)
        for split in ("test", "dev"):
            if split not in facts:
                # The legacy generator's stream is frozen, so a file is split alike under every NumPy.
                held = np.random.RandomState(0).permutation(len(train)) < size
                facts[split], train = train[held], train[~held]
            elif leaked := count_shared(facts["train"], facts[split]):
                doubts.append(f"{leaked:,} {split} fact(s) also stand in the training file.")
        return Dataset(entities, relations, facts | {"train": train}, tuple(doubts))


def read_dataset(location: str | Path, columns: Order | None = None) -> Dataset:
    files, doubts = _files(located(location))
    tables = {split: read_triples(path, columns) for split, path in files.items()}
    doubts += [doubt for table in tables.values() for doubt in table.doubts] + _drop_strange_headers(tables, files)
    if not tables["train"].triples:
        raise SurefootError(f"{files['train']} holds no facts. Write a head, a relation and a tail on each line.")
    doubts += [doubt for split, table in tables.items() for doubt in _swapped(table, files[split])]
    return Dataset.of({split: table.triples for split, table in tables.items()}, doubts)


def count_shared(one: np.ndarray, other: np.ndarray) -> int:
    """How many distinct facts appear in both."""
    return len(_distinct(one)) + len(_distinct(other)) - len(_distinct(np.concatenate([one, other])))


def _files(location: Path) -> tuple[dict[str, Path], list[str]]:
    """Each split's file, and warnings about files that were skipped."""
    if not location.is_dir():
        return {"train": location}, []
    there = sorted(path for path in location.iterdir() if path.is_file() and not path.name.startswith((".", "~")))
    there, files = [path for path in there if not path.name.endswith((".bak", "~"))], dict[str, Path]()
    for split, words in SPLITS.items():
        found = [path for path in there if re.search(rf"(^|[\W_])({words})\.?($|\.)", path.name, re.IGNORECASE)]
        if len(found) > 1:
            names = " and ".join(path.name for path in found)
            raise SurefootError(f"{location} has more than one {split} file: {names}. Move all but one away.")
        files |= {split: found[0]} if found else {}
    if "train" not in files and (files or len(there) != 1):
        raise SurefootError(
            f"{location} has no training file. Name the files train.txt, dev.txt and test.txt, with any ending; or "
            "give the path of one file, which is then split."
        )
    files = files or {"train": there[0]}
    return files, [
        f"{path} was not read. If it holds the {split} facts, name it {split}{''.join(path.suffixes)}."
        for split, words in SPLITS.items()
        for path in there
        if split not in files and path not in files.values() and re.match(words, path.name, re.IGNORECASE)
    ]


def _drop_strange_headers(tables: dict[str, Table], files: dict[str, Path]) -> list[str]:
    """Drop, with a warning, a first line whose names appear nowhere else: it is a header in the user's own words."""
    firsts = {split: table.triples[0] for split, table in tables.items() if table.triples and not table.has_header}
    rest = [triple for split, table in tables.items() for triple in table.triples[split in firsts :]]
    used, doubts = set(itertools.chain(*rest)), []
    for split, first in firsts.items():
        if len(rest) >= _FEWEST_TO_JUDGE and used.isdisjoint(first):
            del tables[split].triples[0]
            doubts.append(f"{files[split]} begins with {', '.join(first)}, which was taken for a header.")
    return doubts


def _swapped(table: Table, path: Path) -> list[str]:
    """A warning if the columns look swapped: relations are few and are not entities, and another column fits better."""
    names = [{triple[role] for triple in table.triples} for role in range(3)]
    for suspect, other in ((2, 0), (0, 2)):
        shared, would_share = len(names[other] & names[suspect]), len(names[other] & names[1])
        fewer = len(names[suspect]) < len(names[1]) and would_share > shared
        far_fewer = 10 * len(names[suspect]) < len(names[1]) and would_share >= shared
        if len(table.triples) >= _FEWEST_TO_JUDGE and (fewer or far_fewer):
            roles = [role for _, role in sorted(zip(table.order, ROLES, strict=True))]
            entities = iter(("head", "tail"))
            likely = ",".join("relation" if role == ROLES[suspect] else next(entities) for role in roles)
            return [
                f"The columns of {path} look swapped: it has {len(names[1]):,} relations and {len(names[suspect]):,} "
                f"{ROLES[suspect]}s. If they are, set columns (--columns) to {likely}."
            ]
    return []


def _distinct(rows: np.ndarray) -> np.ndarray:
    rows = rows[np.lexsort(rows.T[::-1])]
    return rows[np.diff(rows, axis=0, prepend=-2).any(axis=1)]
