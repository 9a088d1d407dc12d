"""Variational Bayes-adaptive deep RL, with RL² and the oracles as settings."""

import dataclasses
import math
from functools import partial
from typing import Annotated, Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Metrics
from surefoot.algorithms.meta.actor_critic import PolicyBatch, PolicyLearner, ValueLoss, policy_batch, policy_loss
from surefoot.algorithms.meta.base import PYTHON_ENVS, AbstractMeta, Tasks, draw_tasks, episode_room
from surefoot.algorithms.meta.elbo import Decoded, Means, Prior, negative_elbo
from surefoot.algorithms.meta.parts import Progress, minimise, parts_of, with_parts
from surefoot.algorithms.vocabulary import Count
from surefoot.envs.batch import EnvState
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.experience.ring import Ring
from surefoot.experience.tally import Tally
from surefoot.experience.trials import Trials, play_trials
from surefoot.maths.descent import Optimiser, Values, shuffle
from surefoot.maths.side_by_side import side_by_side
from surefoot.networks.belief_model import BeliefForm, BeliefModel, Input
from surefoot.networks.decoders import (
    DecoderForm,
    RewardDecoder,
    RewardInputs,
    RewardLoss,
    StateLoss,
    TaskTarget,
    num_states,
)
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import blind
from surefoot.networks.policy import Policy
from surefoot.settings import About, Only, part_from
from surefoot.updates.optimisers import actor_optimiser
from surefoot.updates.schedule import Schedule

_MOST_STATES = 4096
_BY_PPO = Only("with learner='ppo'", lambda varibad: varibad.learner == "ppo")
_INFERS = Only("with 'latent' among the inputs", lambda varibad: "latent" in varibad.inputs)
_DECODES = Only("with 'latent' among the inputs, and a decoder", lambda varibad: varibad.decodes)
_READS_STEPS = Only(
    "with a reward_decoder other than 'per-state'", lambda varibad: varibad.reward_decoder not in (None, "per-state")
)
_JOINT = Only("with joint=True", lambda varibad: varibad.joint)
_NOT_JOINT = Only("without joint=True", lambda varibad: not varibad.joint)


def _with(decoder: str) -> Only:
    return Only(f"with a {decoder}", lambda varibad: getattr(varibad, decoder))


def _weight(of: str) -> About:
    return About(f"The weight of {of}.", at_least=0)


class Learner(eqx.Module):
    """The model, optimiser states and replay buffer: everything that an update changes."""

    model: BeliefModel = eqx.field(metadata=trees.stored_as(""))
    opt_states: dict[str, PyTree] = eqx.field(metadata=trees.stored_as("optimisers"))
    replay: Ring | None = eqx.field(metadata=trees.stored_as("library"))
    updates: Int[Array, ""]
    """The number of updates since the warm-up."""


class VariBADState(eqx.Module):
    learner: Learner = eqx.field(metadata=trees.stored_as(""))
    env: EnvState
    schedule: Schedule
    key: PRNGKeyArray


@final
class VariBAD(AbstractMeta):
    """variBAD: a policy that infers its task as it plays, and explores only as far as that pays.

    Zintgraf et al. (2020). A recurrent encoder turns the trial so far into a belief, decoders train it as a VAE, and
    the policy sees the state and the belief. RL² and the oracles are other `inputs`.
    """

    tasks: Tasks = 32
    inputs: Annotated[tuple[Input, ...], About("What the policy sees.")] = ("state", "latent")
    input_embedding: Annotated[int, Count("Width of a tanh layer on each input. 0 is none.", at_least=0)] = 32
    normalise_inputs: Annotated[bool, About("Standardise the latent, belief and task by running statistics.")] = True
    sample_latent: Annotated[bool, About("The policy sees a sample, not the mean and log variance."), _INFERS] = False
    latent_relu: Annotated[bool, About("The latent goes through a ReLU, as in RL²."), _INFERS] = False

    critic_hidden_sizes: words.CriticHiddenSizes = None
    critic_network: words.CriticNetwork = None
    learner: Annotated[PolicyLearner, About("The algorithm that trains the policy.")] = "ppo"
    optimiser: words.ActorOptimiser = "adam"
    gamma: words.Gamma = 0.97
    gae_lambda: words.GaeLambda = 0.95
    bootstrap_trials: Annotated[bool, About("Bootstrap at a time limit that ends a trial.")] = False
    learning_rate: Annotated[
        words.LearningRate,
        About("The actor's and the critic's learning rate, or an Optax schedule.", above=0, code=True),
    ] = 2e-3
    schedule: words.ScheduleDecay = "linear"
    epochs: Annotated[words.Epochs, _BY_PPO] = 4
    minibatch_size: Annotated[words.MinibatchSize, _BY_PPO] = 480
    clip: Annotated[
        float, About("The clip range, for the probability ratio and for a clipped value loss.", above=0), _BY_PPO
    ] = 0.2
    value_loss: Annotated[ValueLoss, About("The critic's loss."), _BY_PPO] = "clipped-huber"
    value_weight: Annotated[float, _weight("the critic's loss")] = 0.5
    entropy_weight: words.EntropyWeight = 0.05
    max_gradient_norm: words.MaxGradientNorm = 0.5
    joint: Annotated[bool, About("The policy's loss trains the encoder too, in one step with the VAE's.")] = False
    vae_weight: Annotated[float, _weight("the VAE's loss"), _DECODES, _JOINT] = 1.0

    latent_size: Annotated[int, Count("Dimensions of the belief.", at_most=4096), _INFERS] = 5
    memory_size: Annotated[int, Count("The width of the encoder's GRU.", at_most=4096), _INFERS] = 64
    embedding_sizes: Annotated[
        tuple[int, int, int],
        Count("Action, state and reward embedding widths. 0 omits one.", at_least=0, at_most=4096),
        _INFERS,
    ] = (8, 16, 8)
    truncation: Annotated[int | None, Count("Truncate the encoder's gradients every this many steps."), _INFERS] = None
    max_encoder_norm: Annotated[float | None, About("The encoder's maximum gradient norm.", above=0), _INFERS] = None

    reward_decoder: Annotated[
        RewardDecoder | None,
        About("The reward decoder: latent features times step features, one network, or one head per state."),
        _INFERS,
    ] = "factored"
    reward_inputs: Annotated[RewardInputs, About("The reward decoder's inputs."), _DECODES, _READS_STEPS] = "transition"
    reward_loss: Annotated[
        RewardLoss,
        About("Squared error; or cross-entropy for a reward of 1, with sigmoids or a softmax over states."),
        _INFERS,
        _with("reward_decoder"),
    ] = "squared"
    state_decoder: Annotated[StateLoss | None, About("The loss of a decoder of the next state."), _INFERS] = None
    task_decoder: Annotated[TaskTarget | None, About("What a decoder of the task itself predicts."), _INFERS] = None
    decoder_sizes: Annotated[tuple[int, ...], Count("Each decoder's layer widths.", at_most=4096), _DECODES] = (32, 32)
    max_decoder_norm: Annotated[float | None, About("The decoders' maximum gradient norm.", above=0), _DECODES] = None

    kl_weight: Annotated[float, _weight("each belief's KL from its prior"), _DECODES] = 0.1
    reward_weight: Annotated[float, _weight("the reward decoder's loss"), _DECODES, _with("reward_decoder")] = 1.0
    state_weight: Annotated[float, _weight("the state decoder's loss"), _DECODES, _with("state_decoder")] = 1.0
    task_weight: Annotated[float, _weight("the task decoder's loss"), _DECODES, _with("task_decoder")] = 1.0
    prior: Annotated[Prior, About("A belief's prior is the one before it, or N(0, I)."), _DECODES] = "chained"
    decode: Annotated[Decoded, About("Each belief decodes the whole trial, or only the past."), _DECODES] = "trial"
    sample_beliefs: Annotated[bool, About("Decoders get a sample, and not the mean and log variance."), _DECODES] = True
    elbo_means: Annotated[Means | None, About("Which of the ELBO's sums become means."), _DECODES] = None
    belief_samples: Annotated[int | None, Count("The most beliefs sampled per trial for the ELBO."), _DECODES] = 64
    step_samples: Annotated[int | None, Count("The most steps sampled per belief for the ELBO."), _DECODES] = None
    vae_learning_rate: Annotated[float, About("The VAE's learning rate, with Adam.", above=0), _INFERS] = 1e-3
    vae_updates: Annotated[int, Count("The VAE's gradient steps per update."), _DECODES, _NOT_JOINT] = 3
    vae_trials: Annotated[int, Count("Stored trials in each VAE minibatch."), _DECODES] = 25
    pretraining_updates: Annotated[int, Count("Extra VAE steps when the warm-up ends.", at_least=0), _DECODES] = 0
    replay_size: Annotated[
        int, About("The steps of past trials that are kept.", at_least=1, at_most=2**30), _DECODES
    ] = 2**18
    warmup_steps: Annotated[words.WarmupSteps, _DECODES] = 5000

    def __check_init__(self) -> None:
        infers = "latent" in self.inputs
        if not self.inputs:
            raise SettingError("The policy needs at least one input, such as inputs=('state', 'latent').", "inputs")
        if not any(self.embedding_sizes):
            raise SettingError("The encoder would see nothing. Widen an embedding.", "embedding_sizes")
        if not self.decoder_sizes:
            raise SettingError("decoder_sizes needs at least one layer, such as (32,).", "decoder_sizes")
        if self.joint and not infers:
            raise SettingError("joint trains the encoder, which needs 'latent' among the inputs.", "joint")
        if infers and not (self.decodes or self.joint):
            raise SettingError(
                "With no decoder, nothing would train the encoder. Set joint=True, as RL² does.", "joint"
            )
        if self.reward_loss == "softmax" and self.reward_decoder != "per-state":
            raise SettingError("A softmax over states needs reward_decoder='per-state'.", "reward_loss")

    @property
    def decodes(self) -> bool:
        return "latent" in self.inputs and any((self.reward_decoder, self.state_decoder, self.task_decoder))

    def prepare(self, envs: Envs) -> None:
        tasks, infers = envs.spec.tasks, "latent" in self.inputs
        assert tasks is not None
        super().prepare(envs)
        target = self.task_decoder if infers else None
        for wanted, given, setting, methods in (
            ("task" in self.inputs, tasks.task_size, "inputs", "describe_task(task)"),
            ("belief" in self.inputs, tasks.belief_size, "inputs", "prior_belief and update_belief"),
            (target == "description", tasks.task_size, "task_decoder", "describe_task(task)"),
            (target == "index", tasks.num_tasks, "task_decoder", "num_tasks and task_index(task)"),
        ):
            if wanted and not given:
                raise SettingError(
                    f"{setting}={getattr(self, setting)!r} needs the family to have {methods}. Add that, or change "
                    "the setting.",
                    setting,
                )
        if infers and self.reward_decoder == "per-state" and not 0 < num_states(envs.spec.observations) <= _MOST_STATES:
            raise SettingError(
                f"A head for each state needs discrete observations, {_MOST_STATES:,} at most, but these are "
                f"{envs.spec.observations}. Use reward_decoder='factored'.",
                "reward_decoder",
            )

    def default_num_envs(self, spec: EnvSpec) -> int:
        most = self.tasks if spec.tasks and spec.tasks.compiled else PYTHON_ENVS
        return math.ceil(self.tasks / math.ceil(self.tasks / most))

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> VariBADState:
        model_key, env_key, key = jax.random.split(key, 3)
        model, env = blind(self.init_model(envs.spec, model_key)), envs.batch().reset(env_key)
        learner = self.init_learner(model, jax.eval_shape(lambda: self.collect(envs, model, env, key)[1]))
        return VariBADState(learner, env, Schedule(horizon, self.schedule), key)

    def init_model(self, spec: EnvSpec, key: PRNGKeyArray) -> BeliefModel:
        return BeliefModel.make(
            spec,
            Architecture.of(self),
            part_from(self, BeliefForm, decoders=part_from(self, DecoderForm)),
            normalise_observations=self.normalise_observations,
            initial_std=self.initial_std,
            key=key,
        )

    def init_learner(self, model: BeliefModel, like: Trials) -> Learner:
        """The initial learner, for updates on trials shaped as `like` is."""
        optimisers, (count, length) = self._optimisers(1.0), like.boundary.shape
        opt_state = {name: optimisers[name].init(part) for name, part in parts_of(model).items()}
        trajectory, capacity = jax.eval_shape(Trials.trajectory, like, model), max(count, self.replay_size // length)
        return Learner(model, opt_state, Ring.empty(trajectory, capacity) if model.decoders else None, jnp.int32(0))

    def step(self, envs: Envs, state: VariBADState) -> tuple[VariBADState, Metrics]:
        collect_key, update_key, key = jax.random.split(state.key, 3)
        decay = state.schedule(state.env.total_steps)
        env, trials = self.collect(envs, state.learner.model, state.env, collect_key)
        ready = env.total_steps >= (0 if state.learner.replay is None else self.warmup_steps)
        model = state.learner.model.primed(trials.view.observation, trials.transition)
        learner = dataclasses.replace(state.learner, model=model)
        learner, values = self.update(learner, trials, ready=ready, decay=decay, key=update_key)
        assert envs.spec.tasks is not None
        returns = {
            "trial_return": trials.transition.reward.sum(axis=1).mean(),
            "first_episode_return": trials.episode_return(0).mean(),
            "last_episode_return": trials.episode_return(envs.spec.tasks.trial_episodes - 1).mean(),
        }
        unfinished = trials.transition.finished.sum(axis=1) < envs.spec.tasks.trial_episodes
        tally = dataclasses.replace(Tally.of(trials.transition), cut=unfinished.sum())
        metrics = Metrics(tally, {**values, **returns}, blank=dict.fromkeys(values, ~ready), warming_up=~ready)
        return VariBADState(learner, env, state.schedule, key), metrics

    def collect(self, envs: Envs, model: BeliefModel, env: EnvState, key: PRNGKeyArray) -> tuple[EnvState, Trials]:
        """One trial on each of `tasks` new tasks, rounded up to a multiple of the number of environments."""
        assert envs.spec.tasks is not None
        task_key, key = jax.random.split(key)
        tasks = draw_tasks(task_key, math.ceil(self.tasks / envs.num_envs), envs.num_envs)
        length = envs.spec.tasks.trial_episodes * episode_room(self.episode_steps, envs.spec)
        return play_trials(envs.batch(), model, env, tasks, length, key)

    def update(
        self, learner: Learner, trials: Trials, *, ready: Any = True, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        """Learn from trials of `learner.model`. It is pure. Until it is `ready`, it only stores them."""
        policy_key, vae_key = jax.random.split(key)
        model, batch = policy_batch(self, learner.model, trials)
        replay = learner.replay and learner.replay.adding(trials.trajectory(model))
        learner = dataclasses.replace(learner, model=model, replay=replay)
        pretraining = self.pretraining_updates * (learner.updates == 0)
        if self.joint and self.pretraining_updates:
            learner = _advanced(learner, self._fit_vae(learner, ready * pretraining, vae_key)[0])
        improve_policy = partial(self._improve_policy, learner, batch, ready, decay, policy_key)
        if self.joint or replay is None:
            results = [improve_policy()]
        else:
            vae_steps = ready * (self.vae_updates + pretraining)
            results = list(side_by_side(improve_policy, lambda: self._fit_vae(learner, vae_steps, vae_key)))
        values: Values = {}
        for progress, own_values in results:
            learner, values = _advanced(learner, progress), values | own_values
        # Running statistics are updated last, so that the first ratios are 1 and the value clip is centred.
        model = learner.model.including(trials.view.observation, batch.context, trials.transition)
        return dataclasses.replace(learner, model=model, updates=learner.updates + ready), values

    def policy(self, state: VariBADState) -> Policy:
        return Policy(state.learner.model)

    def _improve_policy(
        self, learner: Learner, batch: PolicyBatch, ready: Any, decay: Any, key: PRNGKeyArray
    ) -> tuple[Progress, Values]:
        order_key, vae_key = jax.random.split(key)
        count, length = batch.value.shape
        epochs, size = 1, count
        if self.learner == "ppo":
            epochs, size = self.epochs, min(count, max(1, (self.minibatch_size or count * length) // length))
            size = count // (count // size)
        # Minibatches are whole trials, as the encoder needs. Those left over sit an epoch out.
        order = shuffle(jnp.ones(count, bool), epochs, order_key)[:, : count - count % size].reshape(-1, size)

        def loss(model: BeliefModel, step: Array) -> tuple[Scalar, Values]:
            total, values = policy_loss(self, model, jax.tree.map(lambda x: x[order[step]], batch))
            if self.joint and learner.replay is not None:
                vae_loss, vae_values = self._vae_loss(learner, vae_key, model, step)
                total, values = total + self.vae_weight * vae_loss, values | vae_values
            return total, values

        names = parts_of(learner.model) if self.joint else ("policy",)
        optimisers = {name: self._optimisers(decay)[name] for name in names}
        return minimise(loss, learner.model, learner.opt_states, optimisers, jnp.int32(ready * len(order)))

    def _fit_vae(self, learner: Learner, steps: Array, key: PRNGKeyArray) -> tuple[Progress, Values]:
        optimisers = {name: self._optimisers(1.0)[name] for name in ("encoder", "decoders")}
        return minimise(partial(self._vae_loss, learner, key), learner.model, learner.opt_states, optimisers, steps)

    def _vae_loss(self, learner: Learner, key: PRNGKeyArray, model: BeliefModel, step: Array) -> tuple[Scalar, Values]:
        assert learner.replay is not None
        sample_key, key = jax.random.split(jax.random.fold_in(key, step))
        return negative_elbo(self, model, learner.replay.sample((self.vae_trials,), sample_key), key)

    def _optimisers(self, decay: Any) -> dict[str, Optimiser]:
        return {
            "policy": actor_optimiser(self, decay),
            "encoder": Optimiser(self.vae_learning_rate, max_norm=self.max_encoder_norm).decayed(decay),
            "decoders": Optimiser(self.vae_learning_rate, max_norm=self.max_decoder_norm).decayed(decay),
        }


def _advanced(learner: Learner, progress: Progress) -> Learner:
    model = with_parts(learner.model, progress.params)
    return dataclasses.replace(learner, model=model, opt_states=learner.opt_states | progress.opt_state)
