"""Settings that several algorithms have, with one name, and one description unless an algorithm means more by it."""

from typing import Annotated, Any, Literal

from surefoot.algorithms.schedule import Decay
from surefoot.networks.layers import Activation
from surefoot.settings import About

ActionPenalty = Annotated[
    float, About("The weight of the actor's squared outputs, which keeps it from sticking at a bound.", at_least=0)
]
ActualizationWeight = Annotated[
    float, About("How far the actor also climbs a prediction of its whole episode's return. 0 is off.", at_least=0)
]
BatchSteps = Annotated[int, About("Environment steps an update, over all copies.", at_least=1, at_most=2**24)]
CgDamping = Annotated[float, About("Added to the Fisher matrix's diagonal.", at_least=0)]
CgSteps = Annotated[int, About("Conjugate-gradient iterations.", at_least=1, at_most=10_000)]
CostLimit = Annotated[
    float | tuple[float, ...],
    About("The most that an episode may cost, on average and undiscounted; one for each cost."),
]
CriticEpochs = Annotated[int, About("Passes over each batch to fit the critic.", at_least=1, at_most=1000)]
CriticLearningRate = Annotated[float, About("Adam's rate for the critic.", above=0)]
Encoder = Annotated[Any, About("Your own Equinox network, to go before the hidden layers.", code=True)]
EntropyWeight = Annotated[float, About("The weight of the policy's entropy in the objective.", at_least=0)]
Epochs = Annotated[int, About("Passes over each batch to improve the actor.", at_least=1, at_most=1000)]
FisherFraction = Annotated[float, About("The share of each batch that Fisher products use.", above=0, at_most=1)]
GaeLambda = Annotated[float, About("From one-step advantages (0) to whole returns (1).", at_least=0, at_most=1)]
Gamma = Annotated[float, About("The discount.", at_least=0, at_most=1)]
HiddenActivation = Annotated[Activation, About("The hidden layers' activation.")]
HiddenSizes = Annotated[
    tuple[int, ...], About("Widths of the actor's hidden layers, and the critic's.", at_least=1, at_most=16_384)
]
InitialStd = Annotated[float, About("The first spread of continuous actions, where their bounds are ±1.", above=0)]
InitialTemperature = Annotated[
    float, About("Where a learned temperature starts, as a multiple of the rewards' root mean square.", above=0)
]
LearningRate = Annotated[float, About("Adam's rate for the actor. `schedule` makes it fall.", above=0)]
MaxGradientNorm = Annotated[float | None, About("Gradients are shortened to this norm before Adam.", above=0)]
MaxKl = Annotated[float, About("The limit on an update's KL divergence, as a mean per state.", above=0)]
MemorySize = Annotated[int, About("With recurrent, the GRU's width.", at_least=1, at_most=4096)]
MinibatchSize = Annotated[int | None, About("Steps in a minibatch; none means the whole batch.", at_least=1)]
NoiseStd = Annotated[float, About("The spread of exploration noise, where the actions' bounds are ±1.", at_least=0)]
NormaliseObservations = Annotated[bool, About("Standardise observations, so that their units do not matter.")]
NStep = Annotated[int, About("Steps of real reward in a target, before it bootstraps.", at_least=1, at_most=64)]
PolicyDelay = Annotated[int, About("Critic steps for each of the actor's.", at_least=1, at_most=10**6)]
RandomWarmup = Annotated[bool, About("Warm up with uniform actions. Turn it off to fine-tune.")]
RelativeGoals = Annotated[bool, About("In a goal environment, networks see the desired goal less the achieved one.")]
ReplayMinibatchSize = Annotated[int, About("Steps in a minibatch.", at_least=1, at_most=2**20)]
ReplaySize = Annotated[int, About("Steps that are kept, over all copies.", at_least=1, at_most=2**30)]
SACForm = Annotated[
    Literal["modern", "value-network", "deterministic"],
    About("Bootstrap from target critics; or from a target state critic; or from target critics with no entropy."),
]
ScheduleDecay = Annotated[Decay, About("How learning rates and a trust region fall to zero over the horizon.")]
VerdictEpisodes = Annotated[
    int | None,
    About("The most episodes that a verdict on cost limits may play. None goes by steps.", at_least=2, at_most=10**6),
]
TargetNoise = Annotated[float, About("The spread of the noise that smooths a target's action.", at_least=0)]
TargetNoiseClip = Annotated[float, About("The most that this noise may be.", at_least=0)]
Tau = Annotated[float, About("The share of the way that a target network moves.", above=0, at_most=1)]
TD3Variant = Annotated[
    Literal["standard", "max-target", "actor-on-minimum", "single-critic"], About("How the critics are used.")
]
TopReturnShare = Annotated[
    float, About("The share from the tenth of steps whose episodes earned most.", at_least=0, at_most=1)
]
TopRewardShare = Annotated[
    float, About("The share of a minibatch from the tenth of steps with most reward.", at_least=0, at_most=1)
]
UpdatesPerStep = Annotated[float, About("Minibatches to learn from, for each environment step.", above=0, at_most=1000)]
ValueLoss = Annotated[Literal["plain", "huber", "clipped"], About("The critic's loss.")]
WarmupSteps = Annotated[int, About("Steps before learning begins.", at_least=0, at_most=2**30)]
