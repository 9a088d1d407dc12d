"""The path-walking agent."""

import dataclasses
import json
import math
import zlib
from functools import partial
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms.algorithm import Evaluate, Metrics
from surefoot.algorithms.graphs.meta_kgr import Draw, Syllabus, task_gradient
from surefoot.algorithms.graphs.ranking import Answers, Ranker, Search
from surefoot.algorithms.graphs.reinforce import Reinforce
from surefoot.algorithms.graphs.settings import AbstractWalkerSettings
from surefoot.algorithms.graphs.shaping import scorer_loss
from surefoot.algorithms.schedule import Schedule
from surefoot.envs.envs import Envs
from surefoot.envs.graphs.walk import GraphWalk
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.sources import Source
from surefoot.errors import SurefootError
from surefoot.experience.score import Score
from surefoot.experience.tally import Tally
from surefoot.maths.adaptation import MetaGradient
from surefoot.maths.descent import Values, adam_init, adam_step, adam_update
from surefoot.maths.ranks import credit
from surefoot.networks.graph_model import GraphForm, GraphModel, embedding_rows, packed_names
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.networks.walker import WalkerNetwork
from surefoot.settings import describe, part_from

_NEEDS_GRAPH = "walks knowledge graphs. Give it triples, with `surefoot graph train` or surefoot.graph.train."
_LEVEL_RATE, _EDGES_KEPT, _LEAST_DROPOUT = 0.05, 16, 0.1


class Learner(eqx.Module):
    """What a minibatch of walks changes."""

    network: WalkerNetwork
    moments: PyTree
    level: Scalar
    """The moving baseline."""


class WalkerState(eqx.Module):
    model: GraphModel = eqx.field(metadata=trees.stored_as(""))
    moments: PyTree
    level: Scalar
    scorer_moments: PyTree
    syllabus: Syllabus
    steps: Scalar
    scorer_steps: Scalar
    """When the scorer stops learning, and the walker starts."""
    schedule: Schedule
    key: PRNGKeyArray


@final
class Walker(AbstractWalkerSettings):
    """It answers (head, relation, ?) by walking a knowledge graph, and the path is its reason.

    MINERVA (Das et al., 2018), with MultiHop's reward shaping and action dropout (Lin et al., 2018), and Meta-KGR's
    meta-training (Lv et al., 2019).
    """

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        keys = [leaf.path for leaf in spec.observations.leaves]
        return None if keys == [("entities",), ("labels",), ("relation",), ("step",)] else _NEEDS_GRAPH

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> WalkerState:
        (model_key, key), env = jax.random.split(key), _walk_of(envs.source)
        model, asked = self.init_model(env, envs.spec, model_key), env.asked
        return WalkerState(
            model=model,
            moments=adam_init(model.actor),
            level=jnp.zeros(()),
            scorer_moments=adam_init(model.scorer),
            syllabus=Syllabus.of(asked, env.dataset.facts["train"][asked, 1]),
            steps=jnp.zeros(()),
            scorer_steps=jnp.asarray(self.scorer_share * horizon if self.scorer else 0.0),
            schedule=Schedule(jnp.float32(horizon), self.schedule),
            key=key,
        )

    def init_model(self, env: GraphWalk, spec: EnvSpec, key: PRNGKeyArray) -> GraphModel:
        names, rows = packed_names(env.dataset), min(self.embedded_entities, env.graph.shape.entities)
        digest = zlib.crc32(env.dataset.facts["train"].tobytes(), zlib.crc32(names.tobytes()))
        origin = json.dumps({"graph": describe(env.settings), "walker": describe(self)})
        design = GraphForm(
            self.embedding_size, self.memory_size, rows, self.scorer, self.scorer_size, len(names), digest, origin
        )
        model = GraphModel.make(spec, Architecture((self.hidden_size,), "relu"), design, env.graph.shape, key)
        arrays: dict[str, Any] = {"rows": embedding_rows(env.dataset, rows), "few_shot": env.few_shot, "names": names}
        return dataclasses.replace(model, graph=env.graph, **arrays)

    def step(self, envs: Envs, state: WalkerState) -> tuple[WalkerState, Metrics]:
        own_key, key = jax.random.split(state.key)
        walk, shaping = partial(self._walk, _walk_of(envs.source), key=own_key), state.steps < state.scorer_steps
        if self.scorer is None:
            state, values = walk(state)
        else:
            unused = jax.tree.map(jnp.zeros_like, jax.eval_shape(walk, state)[1]) | {"scorer_loss": jnp.zeros(())}
            jobs = (partial(_filling, unused, job) for job in (partial(self._study, key=own_key), walk))
            state, values = jax.lax.cond(shaping, *jobs, state)
        steps, walks, hits, reward = (values.pop(name) for name in ("steps", "walks", "hits", "reward"))
        hops, no_costs, said = state.model.graph.shape.hops, jnp.zeros(0), walks[None]
        tally = Tally(steps, no_costs, walks, walks * reward, 1.0 * walks * hops, no_costs, said * hits, said)
        blank: dict[str, Any] = {name: shaping ^ (name == "scorer_loss") for name in values}
        after = dataclasses.replace(state, steps=state.steps + steps, key=key)
        return after, Metrics(tally, {**values}, blank=blank, warming_up=shaping)

    def loss(
        self, model: GraphModel, level: Array, network: WalkerNetwork, drawn: Draw, key: PRNGKeyArray
    ) -> tuple[Scalar, Values]:
        shape, rate = model.graph.shape, self.action_dropout
        if rate is None:
            rate = max(_LEAST_DROPOUT, 1 - _EDGES_KEPT * shape.entities / shape.edges)
        reinforce, questions = part_from(self, Reinforce, action_dropout=rate), model.graph.question(drawn.fact)
        return reinforce(dataclasses.replace(model, actor=network), questions, drawn.valid, level, key)

    def improved(self, learner: Learner, gradient: WalkerNetwork, reward: Scalar, rate: Any) -> Learner:
        network, moments = adam_update(gradient, learner.network, learner.moments, rate, self.max_gradient_norm)
        return Learner(network, moments, learner.level + _LEVEL_RATE * (reward - learner.level))

    def policy(self, state: WalkerState) -> Policy:
        return Policy(state.model)

    def score(self, policy: Policy, evaluate: Evaluate) -> Score:
        """By the filtered MRR of dev facts, one for each episode that is asked for. Test facts play no part."""
        env, model = _walk_of(evaluate.source), policy.model
        assert isinstance(model, GraphModel)
        train, dev = env.dataset.facts["train"], env.dataset.facts["dev"]
        asked = dev[~env.few_shot[dev[:, 1]]]
        asked = np.random.RandomState(0).permutation(asked if len(asked) else train)[: evaluate.episodes]
        earned = credit(*Ranker(model, Search()).standings(asked, Answers.of(np.concatenate([train, dev])))["walker"])
        lengths, costs = np.full(len(asked), model.graph.shape.hops), np.zeros((len(asked), 0))
        return Score(earned[:, 0], lengths, costs, earned[:, 1], unit="question")

    def _walk(self, env: GraphWalk, state: WalkerState, key: PRNGKeyArray) -> tuple[WalkerState, Values]:
        """Minibatches of walks, for `batch_steps` steps."""
        model, schedule = state.model, state.schedule
        meta = self.meta if self.meta != "auto" else "first-order" if env.few_shot.any() else "none"
        kind: MetaGradient = "first-order" if meta == "first-order" else "automatic"
        since = Schedule(jnp.maximum(schedule.horizon - state.scorer_steps, 1), schedule.decay)
        rate = self.learning_rate * since(state.steps - state.scorer_steps)

        def plain(learner: Learner, key: PRNGKeyArray) -> tuple[WalkerNetwork, Values]:
            draw_key, key = jax.random.split(key)
            loss, drawn = partial(self.loss, model, learner.level), state.syllabus.draw(self.questions, draw_key)
            gradient, values = jax.grad(loss, has_aux=True)(learner.network, drawn, key)
            return gradient, values | {"walks": drawn.valid.sum()}

        def task(learner: Learner, key: PRNGKeyArray) -> tuple[WalkerNetwork, Values]:
            draw_key, key = jax.random.split(key)
            support, query = state.syllabus.task(math.ceil(self.questions / self.tasks / 2), draw_key)
            loss, inner_rate = partial(self.loss, model, learner.level), self.inner_learning_rate
            gradient, values = task_gradient(loss, learner.network, support, query, inner_rate, kind, key)
            return gradient, values | {"walks": self.tasks * (support.valid.sum() + query.valid.sum())}

        def minibatch(learner: Learner, key: PRNGKeyArray) -> tuple[Learner, Values]:
            if meta == "none":
                gradient, values = plain(learner, key)
            else:
                each = jax.lax.map(partial(task, learner), jax.random.split(key, self.tasks))
                gradient, values = jax.tree.map(partial(jnp.mean, axis=0), each)
            return self.improved(learner, gradient, values["reward"], rate), values

        hops = model.graph.shape.hops
        keys = jax.random.split(key, math.ceil(self.batch_steps / (self.questions * self.rollouts * hops)))
        learner, each = jax.lax.scan(minibatch, Learner(model.actor, state.moments, state.level), keys)
        walks = self.rollouts * each["walks"].sum().round().astype(jnp.int32)
        model = dataclasses.replace(model, actor=learner.network)
        state = dataclasses.replace(state, model=model, moments=learner.moments, level=learner.level)
        return state, jax.tree.map(jnp.mean, each) | {"walks": walks, "steps": walks * hops}

    def _study(self, state: WalkerState, key: PRNGKeyArray) -> tuple[WalkerState, Values]:
        """Minibatches of the scorer, on `batch_steps` training facts, few-shot ones among them."""
        graph, rate = state.model.graph, self.scorer_learning_rate * (1 - state.steps / state.scorer_steps)

        def minibatch(carry: tuple[Any, PyTree], key: PRNGKeyArray) -> tuple[tuple[Any, PyTree], Values]:
            draw_key, key = jax.random.split(key)
            fact, backwards = jnp.divmod(jax.random.randint(draw_key, (self.scorer_facts,), 0, 2 * len(graph.facts)), 2)

            def loss(scorer: Any) -> tuple[Scalar, Values]:
                value = scorer_loss(scorer, graph, fact, backwards, self.scorer_dropout, key)
                return value, {"scorer_loss": value}

            scorer, moments, values = adam_step(loss, *carry, rate)
            return (scorer, moments), values

        keys = jax.random.split(key, math.ceil(self.batch_steps / self.scorer_facts))
        (scorer, moments), each = jax.lax.scan(minibatch, (state.model.scorer, state.scorer_moments), keys)
        state = dataclasses.replace(
            state, model=dataclasses.replace(state.model, scorer=scorer), scorer_moments=moments
        )
        return state, jax.tree.map(jnp.mean, each) | {"steps": jnp.int32(len(keys) * self.scorer_facts)}


def _filling(unused: Values, job: Any, state: WalkerState) -> tuple[WalkerState, Values]:
    state, values = job(state)
    return state, unused | values


def _walk_of(source: Source) -> GraphWalk:
    if not isinstance(env := getattr(source, "env", None), GraphWalk):
        raise SurefootError(f"Walker {_NEEDS_GRAPH}")
    return env
