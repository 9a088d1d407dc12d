"""The path-walking agent."""

import dataclasses
import json
import math
import zlib
from functools import partial
from typing import Annotated, Any, Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Evaluate, Metrics
from surefoot.algorithms.vocabulary import Count
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.sources import Source
from surefoot.errors import SettingError, SurefootError
from surefoot.experience.score import Score
from surefoot.experience.tally import Tally
from surefoot.graph.env.walk import GraphWalk
from surefoot.graph.learning.meta_kgr import QuestionSampler, task_gradient
from surefoot.graph.learning.ranking import Answers, Ranker, Search
from surefoot.graph.learning.reinforce import Baseline, reinforce_loss
from surefoot.graph.learning.shaping import scorer_loss
from surefoot.graph.networks.fact_scorer import SIZE_STEP, ScorerKind, suitable_dropout, suitable_size
from surefoot.graph.networks.model import GraphForm, GraphModel, embedding_rows, packed_names
from surefoot.graph.networks.walker import WalkerNetwork
from surefoot.maths.descent import Optimiser, Values, adam_init
from surefoot.maths.ranks import credit
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.settings import About, Only, describe
from surefoot.updates.optimisers import actor_optimiser
from surefoot.updates.schedule import Schedule

_NEEDS_GRAPH = "walks knowledge graphs. Give it triples, with `surefoot graph train` or surefoot.graph.train."
_LEVEL_RATE = 0.05
_WITH_SCORER = Only("with a scorer", lambda walker: walker.scorer)
_WITH_META = Only("unless meta='none'", lambda walker: walker.meta != "none")


def _share(about: str) -> About:
    return About(about, at_least=0, below=1)


class Learner(eqx.Module):
    """The network, optimiser state and baseline: everything that a minibatch of walks changes."""

    network: WalkerNetwork
    opt_state: PyTree
    level: Scalar
    """The moving baseline."""

    def improved(self, gradient: WalkerNetwork, reward: Scalar, optimiser: Optimiser) -> "Learner":
        network, opt_state = optimiser.apply(gradient, self.network, self.opt_state)
        return Learner(network, opt_state, self.level + _LEVEL_RATE * (reward - self.level))


class WalkerState(eqx.Module):
    model: GraphModel = eqx.field(metadata=trees.stored_as(""))
    opt_state: PyTree = eqx.field(metadata=trees.stored_as("moments"))
    level: Scalar
    scorer_opt_state: PyTree = eqx.field(metadata=trees.stored_as("scorer_moments"))
    syllabus: QuestionSampler
    steps: Scalar
    scorer_steps: Scalar
    """The step at which the scorer stops learning, and the walker starts."""
    schedule: Schedule
    key: PRNGKeyArray


@final
class Walker(Algorithm):
    """It answers (head, relation, ?) by walking a knowledge graph, and the path is its reason.

    MINERVA (Das et al., 2018), with MultiHop's reward shaping and action dropout (Lin et al., 2018), and Meta-KGR's
    meta-training (Lv et al., 2019).
    """

    embedding_size: Annotated[int, Count("The size of relation and entity embeddings.", at_most=4096)] = 64
    embedded_entities: Annotated[
        int, Count("The most entity embeddings; rare entities share one. 0 is none.", at_least=0, at_most=2**24)
    ] = 1024
    memory_size: Annotated[int, Count("The width of the LSTM that reads the path.", at_most=4096)] = 64
    hidden_size: Annotated[int, Count("The width of the hidden layer.", at_most=16_384)] = 256
    dropout: Annotated[float, _share("The dropout rate of the walker's features.")] = 0.1

    batch_steps: words.BatchSteps = 32_768
    questions: Annotated[int, Count("Training facts in a minibatch.", at_least=2, at_most=65_536)] = 128
    rollouts: Annotated[int, Count("Rollouts per training fact.", at_most=4096)] = 8
    gamma: words.Gamma = 1.0
    baseline: Annotated[Baseline, About("REINFORCE's baseline. Mean and standardised are per question.")] = "none"
    action_dropout: Annotated[
        float | None,
        About("The rate at which edges are dropped when sampling. None suits the graph.", at_least=0, at_most=1),
    ] = None
    sum_last_step: Annotated[bool, About("Take the expectation over the last step's edges, not a sample.")] = True
    entropy_weight: words.EntropyWeight = 0.02
    optimiser: words.ActorOptimiser = "adam"
    learning_rate: words.LearningRate = 3e-3
    max_gradient_norm: words.MaxGradientNorm = 5.0
    schedule: words.ScheduleDecay = "linear"

    scorer: Annotated[ScorerKind | None, About("The embedding model for reward shaping.")] = "complex"
    scorer_size: Annotated[
        int | None,
        Count(f"The scorer's embedding size, a multiple of {SIZE_STEP}. None suits the graph.", at_most=4096),
        _WITH_SCORER,
    ] = None
    scorer_share: Annotated[
        float, _share("The fraction of the steps that pretrain the scorer. A fact is a step."), _WITH_SCORER
    ] = 0.15
    scorer_facts: Annotated[int, Count("Facts in a scorer minibatch.", at_most=65_536), _WITH_SCORER] = 1024
    scorer_learning_rate: Annotated[float, About("The scorer's initial learning rate.", above=0), _WITH_SCORER] = 0.01
    scorer_dropout: Annotated[
        float | None, _share("The dropout rate of the scorer's embeddings. None suits their size."), _WITH_SCORER
    ] = None
    shaping_weight: Annotated[float, About("μ: a miss earns this times its score.", at_least=0), _WITH_SCORER] = 1.0
    shaping_threshold: Annotated[float, _share("τ: a miss scoring at most this gets no reward."), _WITH_SCORER] = 0.0
    shaping_only: Annotated[bool, About("Reward a correct answer with its score too, and not 1."), _WITH_SCORER] = False

    meta: Annotated[
        Literal["auto", "none", "first-order", "second-order"],
        About("Meta-KGR's gradient. Auto is first-order where there are few-shot relations, and otherwise none."),
    ] = "auto"
    tasks: Annotated[int, Count("Relations (tasks) per meta-training minibatch.", at_most=4096), _WITH_META] = 4
    inner_learning_rate: Annotated[float, About("Meta-KGR's inner learning rate.", at_least=0), _WITH_META] = 0.2

    def __check_init__(self) -> None:
        if self.scorer_size and self.scorer_size % SIZE_STEP:
            raise SettingError(f"scorer_size must be a multiple of {SIZE_STEP}, such as 64.", "scorer_size")
        if self.baseline in ("mean", "standardised") and self.rollouts < 2:
            raise SettingError(f"baseline={self.baseline!r} needs at least 2 rollouts.", "rollouts")

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        keys = [leaf.path for leaf in spec.observations.leaves]
        return None if keys == [("entities",), ("labels",), ("relation",), ("step",)] else _NEEDS_GRAPH

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> WalkerState:
        (model_key, key), env = jax.random.split(key), _walk_of(envs.source)
        model, asked = self.init_model(env, envs.spec, model_key), env.asked
        return WalkerState(
            model=model,
            opt_state=actor_optimiser(self).init(model.actor),
            level=jnp.zeros(()),
            scorer_opt_state=adam_init(model.scorer),
            syllabus=QuestionSampler.of(asked, env.dataset.facts["train"][asked, 1]),
            steps=jnp.zeros(()),
            scorer_steps=jnp.asarray(self.scorer_share * horizon if self.scorer else 0.0),
            schedule=Schedule(horizon, self.schedule),
            key=key,
        )

    def init_model(self, env: GraphWalk, spec: EnvSpec, key: PRNGKeyArray) -> GraphModel:
        names, rows = packed_names(env.dataset), min(self.embedded_entities, env.graph.shape.entities)
        digest = zlib.crc32(env.dataset.facts["train"].tobytes(), zlib.crc32(names.tobytes()))
        origin = json.dumps({"graph": describe(env.settings), "walker": describe(self)})
        size = self.scorer_size or suitable_size(self.scorer, env.graph.shape.entities)
        design = GraphForm(self.embedding_size, self.memory_size, rows, self.scorer, size, len(names), digest, origin)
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

    def policy(self, state: WalkerState) -> Policy:
        return Policy(state.model)

    def score(self, policy: Policy, evaluate: Evaluate) -> Score:
        """The filtered MRR on dev facts, one for each evaluation episode. Test facts play no part."""
        env, model = _walk_of(evaluate.source), policy.model
        assert isinstance(model, GraphModel)
        train, dev = env.dataset.facts["train"], env.dataset.facts["dev"]
        asked = dev[~env.few_shot[dev[:, 1]]]
        asked = np.random.RandomState(0).permutation(asked if len(asked) else train)[: evaluate.episodes]
        earned = credit(*Ranker(model, Search()).standings(asked, Answers.of(np.concatenate([train, dev])))["walker"])
        lengths, costs = np.full(len(asked), model.graph.shape.hops), np.zeros((len(asked), 0))
        return Score(earned[:, 0], lengths, costs, earned[:, 1], unit="question")

    def _walk(self, env: GraphWalk, state: WalkerState, key: PRNGKeyArray) -> tuple[WalkerState, Values]:
        """Train the walker on minibatches of walks, for `batch_steps` steps."""
        model, schedule = state.model, state.schedule
        meta = self.meta if self.meta != "auto" else "first-order" if env.few_shot.any() else "none"
        gradient_of = partial(task_gradient, first_order=meta == "first-order")
        since = Schedule(jnp.maximum(schedule.horizon - state.scorer_steps, 1), schedule.decay)
        optimiser = actor_optimiser(self, since(state.steps - state.scorer_steps))

        def minibatch(learner: Learner, key: PRNGKeyArray) -> tuple[Learner, Values]:
            loss, inner_rate = partial(reinforce_loss, self, model, learner.level), self.inner_learning_rate

            def task(key: PRNGKeyArray) -> tuple[WalkerNetwork, Values]:
                draw_key, key = jax.random.split(key)
                support, query = state.syllabus.task(math.ceil(self.questions / self.tasks / 2), draw_key)
                gradient, values = gradient_of(loss, learner.network, support, query, inner_rate, key)
                return gradient, values | {"walks": self.tasks * (support.valid.sum() + query.valid.sum())}

            if meta == "none":
                draw_key, key = jax.random.split(key)
                drawn = state.syllabus.draw(self.questions, draw_key)
                gradient, values = jax.grad(loss, has_aux=True)(learner.network, drawn, key)
                values["walks"] = drawn.valid.sum()
            else:
                each = jax.lax.map(task, jax.random.split(key, self.tasks))
                gradient, values = jax.tree.map(partial(jnp.mean, axis=0), each)
            return learner.improved(gradient, values["reward"], optimiser), values

        hops = model.graph.shape.hops
        keys = jax.random.split(key, math.ceil(self.batch_steps / (self.questions * self.rollouts * hops)))
        learner, each = jax.lax.scan(minibatch, Learner(model.actor, state.opt_state, state.level), keys)
        walks = self.rollouts * each["walks"].sum().round().astype(jnp.int32)
        model = dataclasses.replace(model, actor=learner.network)
        state = dataclasses.replace(state, model=model, opt_state=learner.opt_state, level=learner.level)
        return state, jax.tree.map(jnp.mean, each) | {"walks": walks, "steps": walks * hops}

    def _study(self, state: WalkerState, key: PRNGKeyArray) -> tuple[WalkerState, Values]:
        """Train the scorer on `batch_steps` training facts, few-shot ones among them."""
        graph, rate = state.model.graph, self.scorer_learning_rate * (1 - state.steps / state.scorer_steps)
        dropout = self.scorer_dropout
        if dropout is None:
            dropout = suitable_dropout(state.model.design.scorer_size)

        def minibatch(carry: tuple[Any, PyTree], key: PRNGKeyArray) -> tuple[tuple[Any, PyTree], Scalar]:
            draw_key, key = jax.random.split(key)
            fact, backwards = jnp.divmod(jax.random.randint(draw_key, (self.scorer_facts,), 0, 2 * len(graph.facts)), 2)
            loss, gradient = jax.value_and_grad(scorer_loss)(carry[0], graph, fact, backwards, dropout, key)
            return Optimiser(rate).apply(gradient, *carry), loss

        keys = jax.random.split(key, math.ceil(self.batch_steps / self.scorer_facts))
        (scorer, opt_state), losses = jax.lax.scan(minibatch, (state.model.scorer, state.scorer_opt_state), keys)
        model = dataclasses.replace(state.model, scorer=scorer)
        values = {"scorer_loss": losses.mean(), "steps": jnp.int32(len(keys) * self.scorer_facts)}
        return dataclasses.replace(state, model=model, scorer_opt_state=opt_state), values


def _filling(unused: Values, job: Any, state: WalkerState) -> tuple[WalkerState, Values]:
    state, values = job(state)
    return state, unused | values


def _walk_of(source: Source) -> GraphWalk:
    if not isinstance(env := source.env, GraphWalk):
        raise SurefootError(f"Walker {_NEEDS_GRAPH}")
    return env
