"""VariBAD's settings, and the combinations of them that make no sense."""

from typing import Annotated, Literal

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.meta.actor_critic import Learner, ValueLoss
from surefoot.algorithms.meta.base import AbstractMeta, Tasks
from surefoot.algorithms.meta.elbo import Decoded, Means, Prior
from surefoot.envs.envs import Envs
from surefoot.errors import SettingError
from surefoot.networks.belief_model import Input
from surefoot.networks.decoders import RewardDecoder, RewardInputs, RewardLoss, StateLoss, TaskTarget, num_states
from surefoot.settings import About

_MOST_STATES = 4096


def _weight(of: str) -> About:
    return About(f"The weight of {of}.", at_least=0)


def _count(about: str, *, at_least: int = 1, at_most: int = 100_000) -> About:
    return About(about, at_least=at_least, at_most=at_most)


class AbstractBeliefSettings(AbstractMeta):
    """In order: the policy's inputs, its learner, the encoder, the decoders, and their loss."""

    tasks: Tasks = 32
    inputs: Annotated[tuple[Input, ...], About("What the policy sees.")] = ("state", "latent")
    input_embedding: Annotated[int, _count("Width of a tanh layer on each input. 0 is none.", at_least=0)] = 32
    normalise_inputs: Annotated[bool, About("Standardise the latent, belief and task by running moments.")] = True
    sample_latent: Annotated[bool, About("The policy sees a sample, and not the mean and log variance.")] = False
    latent_relu: Annotated[bool, About("The latent goes through a ReLU, as in RL².")] = False

    learner: Annotated[Learner, About("A2C takes one step an update, and reads no epochs, clip or value_loss.")] = "ppo"
    optimiser: Annotated[Literal["adam", "rmsprop"], About("The policy's optimiser.")] = "adam"
    gamma: words.Gamma = 0.97
    gae_lambda: words.GaeLambda = 0.95
    bootstrap_trials: Annotated[bool, About("Treat a time limit at a trial's end as one, and not as the end.")] = False
    learning_rate: Annotated[float, About("The rate for the actor and the critic.", above=0)] = 2e-3
    schedule: words.ScheduleDecay = "linear"
    epochs: words.Epochs = 4
    minibatch_size: words.MinibatchSize = 480
    clip: Annotated[float, About("How far from 1 a ratio may go, and how far a clipped value may move.", above=0)] = 0.2
    value_loss: Annotated[ValueLoss, About("The critic's loss.")] = "clipped-huber"
    value_weight: Annotated[float, _weight("the critic's loss")] = 0.5
    entropy_weight: words.EntropyWeight = 0.05
    max_gradient_norm: words.MaxGradientNorm = 0.5
    joint: Annotated[bool, About("The policy's loss trains the encoder too, in one step with the VAE's.")] = False
    vae_weight: Annotated[float, _weight("the VAE's loss, with joint")] = 1.0

    latent_size: Annotated[int, _count("Dimensions of the belief.", at_most=4096)] = 5
    memory_size: Annotated[int, _count("The width of the encoder's GRU.", at_most=4096)] = 64
    embedding_sizes: Annotated[
        tuple[int, int, int], _count("Widths for the action, state and reward. 0 hides one.", at_least=0, at_most=4096)
    ] = (8, 16, 8)
    truncation: Annotated[int | None, _count("The encoder's gradients stop after every so many steps.")] = None
    max_encoder_norm: Annotated[float | None, About("The limit on the encoder's gradient.", above=0)] = None

    reward_decoder: Annotated[
        RewardDecoder | None,
        About("Features of the latent times features of the step; one network; or a head a state."),
    ] = "factored"
    reward_inputs: Annotated[RewardInputs, About("What it reads. Per state, it is the next state.")] = "transition"
    reward_loss: Annotated[
        RewardLoss, About("Squared error; or cross-entropy for a reward of 1, with sigmoids or a softmax over states.")
    ] = "squared"
    state_decoder: Annotated[StateLoss | None, About("The loss of a decoder of the next state.")] = None
    task_decoder: Annotated[TaskTarget | None, About("What a decoder of the task itself predicts.")] = None
    decoder_sizes: Annotated[tuple[int, ...], _count("Widths of each decoder's layers.", at_most=4096)] = (32, 32)
    max_decoder_norm: Annotated[float | None, About("The limit on the decoders' gradient.", above=0)] = None

    kl_weight: Annotated[float, _weight("each belief's KL from its prior")] = 0.1
    reward_weight: Annotated[float, _weight("the reward decoder's loss")] = 1.0
    state_weight: Annotated[float, _weight("the state decoder's loss")] = 1.0
    task_weight: Annotated[float, _weight("the task decoder's loss")] = 1.0
    prior: Annotated[Prior, About("A belief's prior is the one before it, or N(0, I).")] = "chained"
    decode: Annotated[Decoded, About("What each belief must predict.")] = "trial"
    sample_beliefs: Annotated[bool, About("Decoders get a sample, and not the mean and log variance.")] = True
    elbo_means: Annotated[Means | None, About("Which of the loss's sums are means instead.")] = None
    belief_samples: Annotated[int | None, _count("Beliefs drawn from a trial that has more.")] = 64
    step_samples: Annotated[int | None, _count("Steps drawn for each belief, from a trial that has more.")] = None
    vae_learning_rate: Annotated[float, About("Adam's rate for the encoder and the decoders.", above=0)] = 1e-3
    vae_updates: Annotated[int, _count("Their steps in each update, without joint.")] = 3
    vae_trials: Annotated[int, _count("Stored trials in each of those steps.")] = 25
    pretraining_updates: Annotated[int, _count("Further steps, once the warm-up ends.", at_least=0)] = 0
    replay_size: words.ReplaySize = 2**18
    warmup_steps: words.WarmupSteps = 5000

    def __check_init__(self) -> None:
        infers, decodes = "latent" in self.inputs, self.reward_decoder or self.state_decoder or self.task_decoder
        for wrong, setting, message in (
            (not self.inputs, "inputs", "The policy needs at least one input, such as inputs=('state', 'latent')."),
            (not any(self.embedding_sizes), "embedding_sizes", "The encoder would see nothing. Widen an embedding."),
            (not self.decoder_sizes, "decoder_sizes", "decoder_sizes needs at least one layer, such as (32,)."),
            (self.joint and not infers, "joint", "joint trains the encoder, which needs 'latent' among the inputs."),
            (
                infers and not (decodes or self.joint),
                "joint",
                "With no decoder, nothing would train the encoder. Set joint=True, as RL² does.",
            ),
            (
                self.reward_loss == "softmax" and self.reward_decoder != "per-state",
                "reward_loss",
                "A softmax over states needs reward_decoder='per-state'.",
            ),
        ):
            if wrong:
                raise SettingError(message, setting)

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
