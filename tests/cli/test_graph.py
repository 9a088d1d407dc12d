"""`surefoot graph`, on one tiny run."""

import shlex
import shutil
from pathlib import Path

import pytest

from surefoot.cli import graph_text
from surefoot.cli.main import main
from surefoot.graph import Answer, Hop, training
from tests.runs.conftest import compile_once  # noqa: F401

PEOPLE = ["none", "007", "Ann Lee", "李雷", "-x", *(f"p{i}" for i in range(15))]
FACTS = [(one, relation, PEOPLE[i - 1]) for i, one in enumerate(PEOPLE) for relation in ("knows", "likes")]
TINY = (
    "--columns head,tail,relation --hops 1 --scorer none --embedding-size 4 --memory-size 4 --hidden-size 4 "
    "--dropout 0 --questions 8 --rollouts 2 --batch-steps 64 --steps 256 --horizon 512 --eval-episodes 4"
)
FIGURES = {"mrr", "hits_at_1", "hits_at_3", "hits_at_10"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    (folder / "people.csv").write_text("".join(f"{h},{t},{r}\n" for h, r, t in FACTS), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(shlex.split(f"graph train people.csv --out run {TINY}")) == 0
    return folder / "run"


@pytest.fixture
def run(trained, here):
    """A copy, away from the folder that it was trained in."""
    return shutil.copytree(trained, here / "run")


def test_a_runs_settings_train_it_again_and_eval_agrees(surefoot, run):
    again = surefoot("graph train --config run --out again --json").json
    assert Path("again/policy.safetensors").read_bytes() == (run / "policy.safetensors").read_bytes()
    test = surefoot("graph eval run --json").json["test"]
    assert test == again["test"]
    assert (again["steps"], again["eval"]["episodes"], test["questions"], test["scorer"]) == (256, 4, 4, None)
    assert test.keys() > FIGURES == test["floor"].keys() == test["with_fallback"].keys()


def test_resume_carries_on(surefoot, run):
    result = surefoot("resume run --steps 512")
    assert "Trained for 512 steps" in result.out, result.err
    assert "surefoot graph ask run HEAD RELATION" in result.out


def test_eval_prints_the_floor_beside_the_walker(surefoot, run):
    lines = surefoot("graph eval run --split dev --ties pessimistic").out.splitlines()
    assert [line[:22].strip() for line in lines[:4]] == [
        *("4 dev facts", "walker", "walker with fallback", "relation frequency")
    ]


@pytest.mark.parametrize("head", PEOPLE[:5])
def test_ask_takes_any_name(surefoot, run, head):
    flag = "--head=" if head.startswith("-") else ""
    found = surefoot(f"graph ask --json --top 30 run {flag}{shlex.quote(head)} knows").json
    assert found["head"] == head
    paths = [one["path"] for one in found["answers"]]
    assert None in paths
    assert {path[0]["start"] for path in paths if path} == {head}


def test_answers_show_their_paths_and_no_control_codes():
    there = Hop("a", "parent", "b", False)
    answers = [
        Answer("b", 1.0, (there,), known=True),
        Answer("李雷", 0.5, (there, Hop("b", "child", "李雷", True))),
        Answer("a", 0.25, ()),
        Answer("\x1b", 0.125, None),
    ]
    assert graph_text.answers(answers).splitlines() == [
        "known  b     a -parent-> b",
        "0.500  李雷  a -parent-> b <-child- 李雷",
        "0.250  a     (the head itself)",
        "0.125  \\x1b  (no path)",
    ]


def test_adapt_saves_a_policy_and_does_not_replace_it_unasked(surefoot, run):
    found = surefoot("graph adapt run --relations knows,likes --shots 3 --updates 2 --json").json
    assert (found["out"], found["relations"]) == ("run/adapted.safetensors", ["knows", "likes"])
    assert surefoot("graph eval run/adapted.safetensors --json").json["test"] == found["after"]
    assert found["before"]["floor"] == found["after"]["floor"]
    assert "--overwrite" in surefoot("graph adapt run --relations knows").error


def test_a_list_of_few_shot_relations_is_recorded_by_its_whole_path(surefoot, here, monkeypatch):
    def stop(*_, env_kwargs, **__):
        raise LookupError(*env_kwargs["few_shot"])

    monkeypatch.setattr(training, "train_policy", stop)
    Path("few.txt").write_text("spouse\n")
    with pytest.raises(LookupError) as stopped:
        surefoot("graph train none --few-shot few.txt")
    assert stopped.value.args == (str(here / "few.txt"),)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("graph evl", "Did you mean 'eval'"),
        ("graph train", "Name a folder or a file"),
        ("graph train nowhere", "Cannot read the file of triples"),
        ("graph train bad.csv", "bad.csv, line 2"),
        ("graph train bad.csv --steps 100", "bad.csv, line 2"),
        ("graph train none --hops 0", "hops"),
        ("graph train bad.csv --columns head,tail", "columns must name"),
        ("graph train none --few-shot spose", "nearest are 'spouse'"),
        ("graph train none --scorer transe", "distmult"),
        ("graph eval", "RUN must be given"),
        ("graph eval nowhere", "nowhere"),
        ("graph eval run --data nowhere", "Cannot read the file of triples"),
        ("graph eval run --relations nows", "nearest are 'knows'"),
        ("graph eval run --ties best", "pessimistic"),
        ("graph ask run p1", "RELATION must be given"),
        ("graph ask run 'ann le' knows", "nearest are 'Ann Lee'"),
        ("graph ask run p1 like", "nearest are 'likes'"),
        ("graph ask run p1 likes --beam 0", "beam"),
        ("graph adapt run", "no few-shot relations"),
        ("graph adapt run --out run --overwrite", "run is a folder"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(surefoot, run, line, message):
    Path("bad.csv").write_text("a,r,b\na,r\n")
    assert message in surefoot(f"{line} --json").error
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("verb", "flag"), [("", "ask"), ("train", "--few-shot"), ("eval", "--ties"), ("ask", "--top"), ("adapt", "--shots")]
)
def test_help(surefoot, verb, flag):
    assert flag in surefoot(f"graph {verb} --help").out
