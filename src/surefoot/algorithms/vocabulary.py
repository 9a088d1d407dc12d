"""Settings that several algorithms share, each with one name and one description; and when each applies."""

import typing
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias

import optax

from surefoot.maths.descent import OptimiserName
from surefoot.networks.layers import Activation
from surefoot.networks.sharing import Sharing
from surefoot.settings import About, Only, settings_of
from surefoot.updates.schedule import Decay

OptimiserKind: TypeAlias = OptimiserName | Callable[..., optax.GradientTransformation] | optax.GradientTransformation
Rate = float | Callable[[Any], Any]
OPTIMISERS = "It may also be an Optax optimiser, or a function from a learning rate to one, such as optax:adamw."
Count = partial(About, at_least=1, at_most=100_000)
"""`About` for a count or a width, with the usual bounds."""


def _has_critic(settings: Any) -> bool:
    return getattr(settings, "critic", hasattr(settings, "critic_network") and getattr(settings, "learner", True))


def _uses_rate_of(setting: str) -> Only:
    def holds(settings: Any) -> bool:
        kind = getattr(settings, setting, "adam")
        for_temperature = setting == "optimiser" and getattr(settings, "learns_temperature", False)
        return callable(kind) or kind in typing.get_args(OptimiserName) or for_temperature

    return Only(f"where the {setting} takes a learning rate", holds)


def _step_rule_reads(setting: str) -> Only:
    return Only(
        "with a step rule that reads it",
        lambda settings: setting not in getattr(getattr(settings, "step_rule", None), "unread", ()),
    )


def _has_hidden_layers(settings: Any, *, of_hidden_sizes: bool) -> bool:
    critic = _has_critic(settings) and settings.critic_network is None
    return settings.actor_network is None or (
        critic and not (of_hidden_sizes and settings.critic_hidden_sizes is not None)
    )


def _has_something_to_decay(settings: Any) -> bool:
    rates = (each for name, each in settings_of(type(settings)).items() if name.endswith("learning_rate"))
    numbers = (each for each in rates if not callable(getattr(settings, each.name)))
    has_trust_region = "cg_steps" in settings_of(type(settings))
    return has_trust_region or any(all(only.holds(settings) for only in each.only) for each in numbers)


WITH_DECAY = Only("to a trust region, or to a learning rate that is a number", _has_something_to_decay)
WITH_CRITIC = Only("with a critic", lambda settings: getattr(settings, "critic", True))
WITH_COST_LIMIT = Only("with a cost_limit", lambda settings: settings.cost_limit is not None)
WITH_MEMORY = Only("with recurrent=True", lambda settings: settings.recurrent)

# Returns and batches
Gamma = Annotated[float, About("The discount factor.", at_least=0, at_most=1)]
GaeLambda = Annotated[
    float, About("GAE's λ: from one-step advantages (0) to whole returns (1).", at_least=0, at_most=1), WITH_CRITIC
]
BatchSteps = Annotated[int, About("Steps collected for each update, over all environments.", at_least=1, at_most=2**24)]
MinibatchSize = Annotated[int | None, About("Steps in a minibatch; none means the whole batch.", at_least=1)]
Epochs = Annotated[int, About("Passes over each batch to improve the actor.", at_least=1, at_most=1000)]
EntropyWeight = Annotated[float, About("The weight of the policy's entropy in the objective.", at_least=0)]

# Networks
HiddenSizes = Annotated[
    tuple[int, ...],
    About("Widths of the actor's hidden layers, and by default of a critic's.", at_least=1, at_most=16_384),
    Only("to networks that are not your own", partial(_has_hidden_layers, of_hidden_sizes=True)),
]
HiddenActivation = Annotated[
    Activation,
    About("The hidden layers' activation."),
    Only("to networks that are not your own", partial(_has_hidden_layers, of_hidden_sizes=False)),
]
CriticHiddenSizes = Annotated[
    tuple[int, ...] | None,
    About("Widths of the critic's hidden layers; none means hidden_sizes.", at_least=1, at_most=16_384),
    WITH_CRITIC,
    Only("without a critic_network", lambda settings: settings.critic_network is None),
]
Encoder = Annotated[Any, About("Your own Equinox feature extractor, to go before the hidden layers.", code=True)]
ActorNetwork = Annotated[Any, About("Your own actor, made as actor_network(in_size, out_size, key=key).", code=True)]
CriticNetwork = Annotated[
    Any, About("Your own critic, made as critic_network(in_size, out_size, key=key).", code=True), WITH_CRITIC
]
MemorySize = Annotated[int, About("The width of the GRU.", at_least=1, at_most=4096), WITH_MEMORY]
InitialStd = Annotated[
    float, About("The initial standard deviation of continuous actions, where their bounds are ±1.", above=0)
]
NormaliseObservations = Annotated[bool, About("Standardise observations, so that their units do not matter.")]
RelativeGoals = Annotated[bool, About("In a goal environment, networks see the desired goal minus the achieved one.")]

# Optimisers
ActorOptimiser = Annotated[OptimiserKind, About(f"The actor's optimiser. {OPTIMISERS}", code=True)]
CriticOptimiser = Annotated[OptimiserKind, About(f"The critic's optimiser. {OPTIMISERS}", code=True), WITH_CRITIC]
LearningRate = Annotated[
    Rate, About("The actor's learning rate, or an Optax schedule.", above=0, code=True), _uses_rate_of("optimiser")
]
CriticLearningRate = Annotated[
    Rate,
    About("The critic's learning rate, or an Optax schedule.", above=0, code=True),
    WITH_CRITIC,
    _uses_rate_of("critic_optimiser"),
]
ScheduleDecay = Annotated[
    Decay, About("How learning rates and a trust region fall to zero over the horizon."), WITH_DECAY
]
MaxGradientNorm = Annotated[float | None, About("Gradients are clipped to this norm.", above=0)]
CriticEpochs = Annotated[int, About("Passes over each batch to fit the critic.", at_least=1, at_most=1000), WITH_CRITIC]

# Trust regions
MaxKl = Annotated[
    float, About("The limit on an update's KL divergence, as a mean per state.", above=0), _step_rule_reads("max_kl")
]
CgSteps = Annotated[
    int, About("Conjugate-gradient iterations.", at_least=1, at_most=10_000), _step_rule_reads("cg_steps")
]
CgDamping = Annotated[
    float, About("Added to the Fisher matrix's diagonal.", at_least=0), _step_rule_reads("cg_damping")
]
FisherFraction = Annotated[
    float,
    About("The fraction of each batch that Fisher-vector products use.", above=0, at_most=1),
    _step_rule_reads("fisher_fraction"),
]

# PPO
WITH_CLIPPING = Only("with objective='clipped'", lambda ppo: ppo.objective == "clipped")
ProximalObjective = Annotated[Literal["clipped", "kl_penalty"], About("What holds the policy near the old one.")]
Clip = Annotated[float, About("The clip range: how far from 1 the probability ratio may go.", above=0), WITH_CLIPPING]
TargetKl = Annotated[
    float | None,
    About("The target for an update's mean KL: it stops the epochs early, or steers the KL penalty.", above=0),
    Only(
        "with objective='kl_penalty', or unless early_stop=False",
        lambda ppo: ppo.objective == "kl_penalty" or ppo.early_stop is not False,
    ),
]
EarlyStop = Annotated[
    bool | None,
    About(
        "End the epochs once a minibatch's KL passes 1.2 × max_kl. None does so if a clipped objective has a max_kl."
    ),
]

# Cost limits
CostLimit = Annotated[
    float | tuple[float, ...],
    About("The limit on the mean undiscounted episode cost; one for each cost."),
]
Headroom = Annotated[
    float | None,
    About(
        "Training aims this fraction below each limit. None sets it from the costs' noise and the verdict's needs.",
        at_least=0,
        below=1,
    ),
    WITH_COST_LIMIT,
]
VerdictEpisodes = Annotated[
    int | None,
    About("The most episodes that a verdict may play. None scales with the run's steps.", at_least=2, at_most=10**6),
    WITH_COST_LIMIT,
]
WITH_COST_ADVANTAGES = Only(
    "unless penalty='reward'", lambda settings: getattr(settings, "penalty", "objective") == "objective"
)
CostGamma = Annotated[
    float | None, About("The costs' discount factor; none means gamma.", at_least=0, at_most=1), WITH_COST_ADVANTAGES
]
CostGaeLambda = Annotated[
    float | None,
    About("GAE's λ for the costs; none means gae_lambda.", at_least=0, at_most=1),
    WITH_CRITIC,
    WITH_COST_ADVANTAGES,
]
Penalty = Annotated[
    Literal["objective", "reward"],
    About("Where costs are penalised. A penalised reward needs no cost critic, but the critic's targets drift."),
]

# Replay
NO_MEMORY = {
    "recurrent": "Replay methods have no memory. Use PPO or TRPO with recurrent=True, or put the last few observations "
    "in one with gymnasium.wrappers.FrameStackObservation."
}
NO_MEMORY_OR_LIMIT = NO_MEMORY | {"cost_limit": "For a team under a cost limit, use CPO or PPOLagrangian."}
ReplaySize = Annotated[
    int | None,
    About("The replay buffer's steps. None is a million, or what fits in memory.", at_least=1, at_most=2**30),
]
ShareFrames = Annotated[bool, About("Store an image once, and not as both a successor and the next observation.")]
ReplayMinibatchSize = Annotated[int, About("Steps in a minibatch.", at_least=1, at_most=2**20)]
UpdatesPerStep = Annotated[float, About("Minibatch updates per environment step.", above=0, at_most=1000)]
WarmupSteps = Annotated[int, About("Steps before learning begins.", at_least=0, at_most=2**30)]
RandomWarmup = Annotated[bool, About("Warm up with uniformly random actions. Turn it off to fine-tune.")]
NStep = Annotated[int, About("The n of n-step returns: rewards summed before bootstrapping.", at_least=1, at_most=64)]
NStepUnlessHindsight = Annotated[
    int | None,
    About("The n of n-step returns. None is 3, or 1 with hindsight, where more adds bias.", at_least=1, at_most=64),
]
Tau = Annotated[float, About("The Polyak coefficient of soft target network updates.", above=0, at_most=1)]
ReplayEpochs = Annotated[int, About("Gradient steps on each minibatch that is drawn.", at_least=1, at_most=1000)]
_UNPRIORITISED = Only("without prioritised=True", lambda settings: not settings.prioritised)
TopRewardShare = Annotated[
    float,
    About("The fraction of a minibatch from the top 10% of steps by reward.", at_least=0, at_most=1),
    _UNPRIORITISED,
]
TopReturnShare = Annotated[
    float,
    About("The fraction of a minibatch from the top 10% of steps by episode return.", at_least=0, at_most=1),
    _UNPRIORITISED,
]
Prioritised = Annotated[bool, About("Prioritised replay: sample steps with large TD errors more often.")]
_PRIORITISED = Only("with prioritised=True", lambda settings: settings.prioritised)
PriorityExponent = Annotated[
    float, About("α: a step is sampled in proportion to its |TD error|^α.", at_least=0, at_most=1), _PRIORITISED
]
ImportanceExponent = Annotated[
    float,
    About("β of the importance weights at first. It rises to 1 over the horizon.", at_least=0, at_most=1),
    _PRIORITISED,
]

# DDPG, TD3 and SAC
NoiseKind = Annotated[
    Literal["gaussian", "ornstein-uhlenbeck"], About("Exploration noise: independent at each step, or correlated.")
]
NoiseStd = Annotated[
    float, About("The exploration noise's standard deviation, where the actions' bounds are ±1.", at_least=0)
]
NoiseTheta = Annotated[
    float,
    About("The Ornstein-Uhlenbeck θ: the fraction of the noise that decays per step.", at_least=0, at_most=1),
    Only("with noise='ornstein-uhlenbeck'", lambda settings: settings.noise != "gaussian"),
]
ExploreFraction = Annotated[
    float, About("The fraction of the horizon with exploration noise; 1 keeps it on for ever.", at_least=0, at_most=1)
]
TD3Variant = Annotated[
    Literal["standard", "max-target", "actor-on-minimum", "single-critic"], About("How the critics are used.")
]
TargetNoise = Annotated[float, About("The standard deviation of the target policy's smoothing noise.", at_least=0)]
TargetNoiseClip = Annotated[
    float,
    About("The smoothing noise is clipped to this.", at_least=0),
    Only("with target_noise", lambda settings: settings.target_noise),
]
PolicyDelay = Annotated[int, About("Critic updates per actor update.", at_least=1, at_most=10**6)]
ActionPenalty = Annotated[
    float, About("The penalty on the actor's squared pre-tanh outputs, which prevents saturation.", at_least=0)
]
ActualizationWeight = Annotated[
    float, About("The weight of a predicted whole-episode return in the actor's objective. 0 is off.", at_least=0)
]
_WITH_ACTUALIZATION = Only("with an actualization_weight", lambda td3: td3.actualization_weight)
ActualizationRate = Annotated[
    float,
    About("The weight of the real return in the actualization network's target.", above=0, at_most=1),
    _WITH_ACTUALIZATION,
]
ActualizationScale = Annotated[
    float, About("The scale of the return that the actualization network predicts.", above=0), _WITH_ACTUALIZATION
]
DelayTargets = Annotated[bool, About("Update the target critics only when the actor is updated.")]
SACForm = Annotated[
    Literal["modern", "value-network", "deterministic"],
    About("Bootstrap from target critics; or from a target state critic; or from target critics with no entropy."),
]
WITH_LEARNED_TEMPERATURE = Only(
    "where the temperature is learned: with form='modern' and no fixed temperature",
    lambda sac: sac.form == "modern" and sac.temperature is None,
)
Temperature = Annotated[
    float | None,
    About("A fixed entropy coefficient α, in reward units. None learns it in the modern form.", above=0),
    Only("to a form with entropy, not the deterministic one", lambda sac: sac.form != "deterministic"),
]
TargetEntropy = Annotated[
    float | None,
    About("The entropy that a learned temperature targets. None suits the action space."),
    WITH_LEARNED_TEMPERATURE,
]
TargetUpdateInterval = Annotated[
    int, About("Gradient steps between target network updates.", at_least=1, at_most=10**6)
]
InitialTemperature = Annotated[
    float,
    About("The initial entropy coefficient, as a multiple of the rewards' root mean square.", above=0),
    WITH_LEARNED_TEMPERATURE,
]

# Teams
AgentReward = Annotated[
    Literal["own", "team"], About("What an agent learns from: its own reward, or the team's score.")
]
ActorSharing = Annotated[
    Sharing,
    About("The layers that like agents share: all but the head, all, or none. An actor_network has no head."),
]
