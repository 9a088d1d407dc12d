"""One few-shot run on the families, and what can be done with it."""

import dataclasses
import re
import shutil

import numpy as np
import pytest

import surefoot as sf
from surefoot.errors import SurefootError
from surefoot.graph.env.dataset import Dataset, read_dataset
from surefoot.graph.env.families import family_facts
from surefoot.graph.walkers import read_facts
from tests.runs.toys import assert_same_run, stop_after

DATASET = Dataset.of({"train": family_facts()})
ENTITIES, RELATIONS = DATASET.entities.names, DATASET.relations.names
FACTS = {
    split: [(ENTITIES[head], RELATIONS[relation], ENTITIES[tail]) for head, relation, tail in rows]
    for split, rows in DATASET.facts.items()
}
USUAL = ["child", "parent", "sibling", "spouse"]
WALKER = sf.graph.Walker(
    **{"embedding_size": 8, "embedded_entities": 0, "memory_size": 8, "hidden_size": 16, "dropout": 0.0},
    **{"batch_steps": 2048, "questions": 32, "rollouts": 4, "tasks": 4, "inner_learning_rate": 0.1},
    **{"learning_rate": 0.02, "entropy_weight": 0.02, "action_dropout": 0.1, "baseline": "none"},
    **{"scorer": "complex", "scorer_size": 16, "scorer_share": 0.3, "scorer_facts": 128, "scorer_dropout": 0.0},
    **{"scorer_learning_rate": 0.05, "shaping_weight": 0.1, "shaping_threshold": 0.0},
    **{"gamma": 1.0, "max_gradient_norm": 5.0},
)
SEARCH = {"beam": 128, "merge": "sum", "fallback": 0.5}


def write(folder, facts):
    folder.mkdir(exist_ok=True)
    for split, rows in facts.items():
        (folder / f"{split}.txt").write_text("".join(f"{head}\t{tail}\t{relation}\n" for head, relation, tail in rows))
    return folder


def train(data, out, **more):
    graph = {"columns": "head,tail,relation", "few_shot": "grandparent", "hops": 2}
    return sf.graph.train(data, WALKER, steps=40 * 2048, out=out, eval_episodes=0, progress=False, **graph, **more)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data"), FACTS)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def rankings(run):
    return sf.graph.evaluate(run, relations=USUAL, **SEARCH)


def test_the_scorer_learns_first_and_then_the_walker(run, rankings):
    studying = np.isfinite(run.metrics["scorer_loss"])
    assert studying[:12].all()
    assert not studying[13:].any()
    for name in ("policy_loss", "reward_before"):
        np.testing.assert_array_equal(np.isnan(run.metrics[name]), studying)
    assert rankings.questions == sum(relation in USUAL for _, relation, _ in FACTS["test"])
    assert rankings.floor.mrr < 0.1
    assert min(rankings.walker.mrr, rankings.with_fallback.mrr) > 0.75
    assert rankings.scorer.mrr > 0.2


def test_the_floor_is_filtered_by_every_split(rankings):
    true, earned = {fact for rows in FACTS.values() for fact in rows}, []
    for head, relation, tail in (fact for fact in FACTS["test"] if fact[1] in USUAL):
        tails = [end for _, own, end in FACTS["train"] if own == relation]
        rivals = np.array([tails.count(one) for one in ENTITIES if (head, relation, one) not in true])
        places = np.arange(np.sum(rivals > tails.count(tail)), np.sum(rivals >= tails.count(tail)) + 1) + 1
        earned.append(np.mean(1 / places))
    assert rankings.floor.mrr == pytest.approx(np.mean(earned))


def test_a_stopped_run_resumes_exactly(run, data, tmp_path):
    assert train(data, tmp_path, callback=stop_after(20)).steps < run.steps
    assert_same_run(sf.resume(tmp_path, progress=False), run)


def test_a_policy_file_answers_by_itself(run, tmp_path):
    file = shutil.copy(run.out / "policy.safetensors", tmp_path)
    assert sf.load(file) == run.policy
    assert sf.graph.ask(file, "c3", "parent", **SEARCH) == sf.graph.ask(run, "c3", "parent", **SEARCH)


@pytest.mark.parametrize("merge", ["sum", "norm", "best"])
def test_paths_keep_their_share_of_the_score_however_they_are_merged(run, merge):
    answers = sf.graph.ask(run, "c3", "parent", top=200, **SEARCH | {"merge": merge, "fallback": 0})
    assert sum(one.score for one in answers if not one.known) == pytest.approx(1)


def test_start_from_names_a_scorer_of_another_size(run, data):
    wider = dataclasses.replace(WALKER, scorer_size=None)
    with pytest.raises(SurefootError, match="scorer_size=16"):
        sf.graph.train(data, wider, columns="head,tail,relation", few_shot="grandparent", hops=2, start_from=run.policy)


def test_known_answers_come_first_and_paths_are_training_facts(run):
    seen = set()
    for head, relation, _ in FACTS["test"][::4]:
        answers = sf.graph.ask(run, head, relation, top=200, **SEARCH)
        known = [fact[2] for fact in FACTS["train"] if fact[:2] == (head, relation)]
        assert [one.entity for one in answers if one.known] == [one.entity for one in answers[: len(known)]] == known
        assert len({one.entity for one in answers}) == len(answers)
        scores = [one.score for one in answers[len(known) :]]
        assert scores == sorted(scores, reverse=True)
        assert sum(scores) <= 1 + 1e-5
        for answer in (one for one in answers if one.path is not None):
            assert [head, *(hop.end for hop in answer.path)] == [*(hop.start for hop in answer.path), answer.entity]
            for hop in answer.path:
                assert (hop[2::-1] if hop.backwards else hop[:3]) in FACTS["train"]
                seen.add(hop.backwards)
        assert any(one.path is None for one in answers)
        walked = sf.graph.ask(run, head, relation, top=200, **SEARCH | {"fallback": 0})
        assert {one.entity for one in walked} == {one.entity for one in answers if one.path is not None}
    assert seen == {True, False}


def test_the_policy_walks_its_environment(run):
    score = sf.evaluate(
        run.policy, "surefoot/GraphWalk", episodes=64, env_kwargs={"few_shot": ["grandparent"], "hops": 2}
    )
    assert score.success_rate > 0.5


def test_moved_files_are_read_in_the_runs_order_and_new_names_are_misses(run, rankings, tmp_path):
    strangers = [("a0", "parent", "nobody"), ("nobody", "parent", "a0")]
    moved = write(tmp_path, FACTS | {"test": FACTS["test"] + strangers})
    found = sf.graph.evaluate(run, moved, relations=USUAL, **SEARCH)
    assert found.questions == rankings.questions + 2
    assert found.walker.mrr * found.questions == pytest.approx(rankings.walker.mrr * rankings.questions)


def test_a_header_overrules_the_runs_order(run, tmp_path):
    rows = [("head", "relation", "tail"), *family_facts()]
    (tmp_path / "all.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    np.testing.assert_equal(read_facts(run.policy.model, tmp_path / "all.csv", None), DATASET.facts)


def test_a_file_that_has_changed_and_is_split_anew_is_not_asked_for_what_was_trained_on(run, tmp_path):
    write(tmp_path, {"train": family_facts()[5:]})
    with (
        pytest.warns(UserWarning, match="not those that the walker"),
        pytest.warns(match=r"trained on \d+ of the test") as said,
    ):
        found = sf.graph.evaluate(run, tmp_path, **SEARCH)
    leaked = int(re.search(r"trained on (\d+)", str([str(one.message) for one in said]))[1])
    assert found.questions == len(read_dataset(tmp_path).facts["test"]) - leaked


def test_facts_of_another_graph_are_refused(run, tmp_path):
    with pytest.raises(SurefootError, match="none of the walker's relations"):
        sf.graph.evaluate(run, write(tmp_path, {"train": [("x", "likes", "y")]}))


def test_adapting_learns_the_few_shot_relation_and_leaves_the_others_alone(run, tmp_path):
    alone = sf.graph.adapt(run, updates=60, learning_rate=0.05, **SEARCH)
    assert alone.relations == ("grandparent",)
    assert alone.after.walker.mrr > max(0.7, alone.before.walker.mrr + 0.2)
    assert alone.after.scorer == alone.before.scorer
    sf.save(alone.policy, tmp_path / "adapted.safetensors")
    assert sf.load(tmp_path / "adapted.safetensors") == alone.policy

    both = sf.graph.adapt(run, ["child", "grandparent"], updates=60, learning_rate=0.05, **SEARCH)

    def weights(policy, relation):
        return np.asarray(policy.model.for_relation(RELATIONS.index(relation)).actor.labels)

    np.testing.assert_array_equal(weights(both.policy, "grandparent"), weights(alone.policy, "grandparent"))
    np.testing.assert_array_equal(weights(both.policy, "spouse"), weights(run.policy, "spouse"))
    assert not np.array_equal(weights(both.policy, "child"), weights(run.policy, "child"))
