"""Files of triples, as people save them."""

import codecs
import csv
import gzip
import io
import unicodedata

import numpy as np
import pytest

from surefoot.errors import SettingError, SurefootError
from surefoot.graph.env.dataset import Dataset, Names, read_dataset
from surefoot.graph.env.families import family_facts
from surefoot.graph.env.triples import column_order

LATIN = ["Ann Lee", "José", "Zoë O'Neil", "Smith, Jo", 'Al "Big" Roe', "a;b", "#1", "NA", "007", "ann lee"]
RELATIONS = ["knows", "works with", "likes"]


def facts_of(people):
    return [(one, name, people[i - j]) for i, one in enumerate(people) for j, name in enumerate(RELATIONS, start=1)]


FACTS = facts_of([*LATIN, "Иван", "李雷", "مريم", "👩‍💻"])


def written(rows=FACTS, separator="\t", **more):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **more).writerows(rows)
    return text.getvalue()


def named(dataset, *splits):
    entities, relations = dataset.entities.names, dataset.relations.names
    rows = np.concatenate([dataset.facts[split] for split in splits or dataset.facts])
    return sorted((entities[head], relations[relation], entities[tail]) for head, relation, tail in rows)


@pytest.fixture
def read(tmp_path):
    def run(content, columns=None):
        (path := tmp_path / "facts.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(path, columns and column_order(columns))

    return run


@pytest.fixture
def folder(tmp_path):
    def run(files):
        for name, rows in files.items():
            (tmp_path / name).write_text(written(rows), encoding="utf-8")
        return read_dataset(tmp_path)

    return run


HEADER, TAIL_SECOND = ("Subject", "Predicate", "Object"), [(head, tail, relation) for head, relation, tail in FACTS]
FORMS = {
    "tabs": written(),
    "tabs without quoting": "".join("\t".join(fact) + "\n" for fact in FACTS),
    "commas": written(separator=","),
    "semicolons": written(separator=";"),
    "bars": written(separator="|") + "||\n",
    "spaces": written(separator=" "),
    "all quoted": written(separator=",", quoting=csv.QUOTE_ALL),
    "padded": written(separator=",", quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "empty last columns": written([(*fact, "", "") for fact in FACTS], ";"),
    "header": written([HEADER, *FACTS], ","),
    "header twice": written([HEADER, *FACTS[:9], HEADER, *FACTS[9:]]),
    "header with another order": written([("head", "tail", "relation"), *TAIL_SECOND], ","),
    "header with more columns": written([("", *HEADER, "note"), *((i, *f, "x") for i, f in enumerate(FACTS))], ","),
    "title and header": "Who knows whom, 2024\n\n" + written([HEADER, *FACTS], ","),
    "comment": "# exported\n" + written() + "#end\n",
    "byte-order mark": codecs.BOM_UTF8 + written([HEADER, *FACTS], ",").encode(),
    "utf-16": written().encode("utf-16"),
    "utf-32": written().encode("utf-32"),
    "crlf": written().replace("\n", "\r\n"),
    "cr": written().replace("\n", "\r"),
    "no last line end": written().rstrip(),
    "gzip": gzip.compress(written().encode()),
    "blank lines": "\n" + written(separator=",").replace("\n", "\n \n,,\n\u3000\n"),
    "duplicates": written(FACTS + FACTS[::2]),
    "another line order": written(FACTS[::-1]),
    "decomposed accents": written(FACTS[:7]) + unicodedata.normalize("NFD", written(FACTS[7:])),
    "no-break spaces": written().replace(" ", "\xa0", 3),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_graph_and_splits(read, form):
    dataset = read(FORMS[form])
    assert named(dataset) == sorted(FACTS)
    np.testing.assert_equal(dataset.facts, Dataset.of({"train": FACTS}).facts)
    assert not dataset.doubts


def test_windows_1252_is_read(read):
    assert named(read(written(facts_of(LATIN)).encode("cp1252"))) == sorted(facts_of(LATIN))


def test_a_stray_byte_does_not_garble_a_utf8_file(read):
    with pytest.raises(SurefootError, match="mixes encodings"):
        read(written().encode() + "Émile\tknows\tNA\n".encode("cp1252"))


@pytest.mark.parametrize("columns", ["head,tail,relation", ["Head", "tail", "relation"], "htr", "s o p"])
def test_columns_give_another_order(read, columns):
    dataset = read(written(TAIL_SECOND), columns)
    assert (named(dataset), dataset.doubts) == (sorted(FACTS), ())


@pytest.mark.parametrize("columns", ["head,tail", "head,head,tail", "a,b,c", "head,relation,tail,note"])
def test_columns_must_name_each_role_once(columns):
    with pytest.raises(SettingError, match="each of head, relation, tail once"):
        column_order(columns)


def test_columns_must_agree_with_a_header(read):
    with pytest.raises(SettingError, match="another order"):
        read(FORMS["header"], "htr")


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("Who knows whom\n" + written(), "line 1 was taken for a title"),
        ("Friends, by Jo, 2024\n" + FORMS["header"], "line 1 was taken for a title"),
        (FORMS["commas"] + "# checked by Jo, Al, and Bo\n", f"line {len(FACTS) + 1} was taken for a title or a"),
        (written([("Person", "Link", "Other"), *FACTS]), "Person, Link, Other, which was taken for a header"),
    ],
    ids=["title", "title like a fact", "comment like a fact", "header in other words"],
)
def test_a_line_that_might_be_a_fact_is_left_out_with_a_warning(read, text, doubt):
    dataset = read(text)
    assert named(dataset) == sorted(FACTS)
    assert [doubt in one for one in dataset.doubts] == [True]


@pytest.mark.parametrize("twin", ["Zoë O’Neil", "Ａnn Lee", "NA\u200b"])
def test_names_that_look_alike_get_a_warning(read, twin):
    (doubt,) = read(written([*FACTS, (twin, "knows", "007")])).doubts
    assert f"{twin!r} look alike" in doubt


@pytest.mark.parametrize(
    ("line", "fault"),
    [("a,b", "2 name"), ("a,b,c,d", "4 name"), ("a,,c", "2 name.* in 3 column"), ('"a,b,c', "quotes"), ("a", "1 name")],
)
@pytest.mark.parametrize("copies", [1, 30])
def test_a_malformed_line_is_named_by_its_number(read, line, fault, copies):
    text = "\n" + FORMS["commas"] * copies + f"\n{line}\n" + FORMS["commas"]
    with pytest.raises(SurefootError, match=f"facts.txt, line {copies * len(FACTS) + 3}: .*{fault}.*commas"):
        read(text.replace("\n", "\r\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no facts"),
        ("head,relation,tail\n", "holds no facts"),
        (b"PK\x03\x04\x00\x00\x81", "not a text file"),
        (FORMS["gzip"][:-20], "truncated gzip"),
        ("Lee, A;knows;Roe, B\n", "commas or semicolons"),
    ],
    ids=["empty", "only a header", "binary", "cut short", "ambiguous"],
)
def test_a_file_that_cannot_be_read_says_why(read, content, message):
    with pytest.raises(SurefootError, match=message):
        read(content)


@pytest.mark.parametrize(("order", "likely"), [((0, 2, 1), "head,tail,relation"), ((1, 0, 2), "relation,head,tail")])
def test_swapped_columns_get_a_warning_whose_advice_works(read, order, likely):
    text = written([[fact[column] for column in order] for fact in FACTS])
    (doubt,) = read(text).doubts
    assert "look swapped" in doubt
    assert doubt.endswith(f"to {likely}.")
    assert named(read(text, likely)) == sorted(FACTS)


def test_one_file_is_split_into_disjoint_tenths():
    facts = family_facts()
    dataset = Dataset.of({"train": facts})
    assert named(dataset) == sorted(set(facts))
    assert len(dataset.facts["dev"]) == len(dataset.facts["test"]) == len(set(facts)) // 10


def test_a_folder_keeps_its_splits(folder):
    dataset = folder({"Train.tsv": FACTS[9:], "kg_valid.txt": FACTS[:4], "test": FACTS[4:9], "test.bak": FACTS})
    assert [named(dataset, split) for split in ("train", "dev", "test")] == [
        sorted(part) for part in (FACTS[9:], FACTS[:4], FACTS[4:9])
    ]
    assert not dataset.doubts


@pytest.mark.parametrize("split", ["dev", "test"])
def test_held_out_facts_in_the_training_file_are_counted(folder, split):
    (doubt,) = folder({"train.txt": FACTS[2:], f"{split}.txt": FACTS}).doubts
    assert doubt.startswith(f"{len(FACTS) - 2} {split} fact(s) also stand in the training file")


def test_a_file_that_is_passed_over_gets_a_warning(folder):
    (doubt,) = folder({"train.txt": FACTS[5:], "test_set.txt": FACTS[:5]}).doubts
    assert doubt.endswith("test_set.txt was not read. If it holds the test facts, name it test.txt.")


@pytest.mark.parametrize(
    ("names", "message"),
    [((), "no training file"), (("test.txt",), "no training file"), (("train.csv", "train.txt"), "more than one")],
)
def test_a_folder_needs_one_training_file(folder, names, message):
    with pytest.raises(SurefootError, match=message):
        folder(dict.fromkeys(names, FACTS))


@pytest.mark.parametrize(
    ("typed", "meant"), [("Jose", "José"), ("SMITH", "Smith, Jo"), ("李", "李雷"), ("n77x", "n77")]
)
def test_an_unknown_name_gets_its_nearest_matches(typed, meant):
    names = Names("entity", sorted([*LATIN, "李雷", *(f"n{i}" for i in range(500))]))
    with pytest.raises(SurefootError, match=f"no entity named '{typed}'. The nearest are '{meant}'"):
        names.number(typed)
    assert names.names[names.number(unicodedata.normalize("NFD", f" {meant} "))] == meant


@pytest.mark.parametrize(("header", "missing"), [("head,relation\n", "tail"), ("", "third")])
def test_spaces_inside_names_do_not_make_up_for_a_missing_column(read, header, missing):
    with pytest.raises(SurefootError, match=f"line 1.*the {missing} column is missing"):
        read(header + "Anna Berg,parent of\nBo Ek,parent of\n")
