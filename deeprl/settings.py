"""Typed settings: what `conf/` is converted to, once, before any work starts.

The values live in `conf/`; this file holds their types and ranges. A PyTorch agent's own settings stand
beside it, in `agents/`. This file imports nothing heavy, so a bad config is refused at once.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

Count = Annotated[int, Meta(ge=1, le=10**15)]
Index = Annotated[int, Meta(ge=0, le=10**15)]
Positive = Annotated[float, Meta(gt=0, le=1e300)]
Size = Annotated[float, Meta(ge=0, le=1e300)]
Real = Annotated[float, Meta(ge=-1e300, le=1e300)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
# A list in one of these places is a grid: every combination is trained, in one stack.
SizeGrid = Size | Annotated[list[Size], Meta(min_length=1)]
RealGrid = Real | Annotated[list[Real], Meta(min_length=1)]
FractionGrid = Fraction | Annotated[list[Fraction], Meta(min_length=1)]
Code = Any  # `module:name`, or the class or function itself


class Base(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Env(Base):
    name: str
    kind: Literal["gym", "problem", "continuous_problem", "mdp", "log"]
    discount: Fraction | None = None
    interest: Code = None  # or `start`
    # Gymnasium tasks; for a log, the task that scores the policy.
    id: Code = None
    kwargs: dict[str, Any] = {}
    eval_id: Code = None
    eval_kwargs: dict[str, Any] = {}
    seed_bits: Literal[31, 64] = 31  # many simulators take no larger seed than a C int
    max_episode_steps: Count | None = None
    action_type: Literal["box", "discrete"] | None = None
    fast: bool = True
    action_mask: bool = False  # whether to obey `info["action_mask"]`
    single: bool = False  # whether only one instance can exist
    # Finite problems, MDP files and logs: `target` builds one from `options`.
    target: Code = None
    options: dict[str, Any] = {}
    baselines: str | None = None
    restart: Count | None = None

    @property
    def title(self) -> str:
        return getattr(self.id, "__name__", self.name) if callable(self.id) else self.id or self.name

    @property
    def from_start(self) -> bool:
        """Whether the interest lies in the first step of each episode alone."""
        return self.interest == "start"

    @property
    def is_problem(self) -> bool:
        return self.kind.endswith("problem")


class Behavior(Base):
    name: Literal["default", "uniform", "weighted", "gaussian", "saved", "online"]
    weights: tuple[Size, ...] = ()
    mean: float | tuple[float, ...] = 0.0
    std: Positive | None = 0.1  # None, as for `epsilon`, samples the policy itself
    epsilon: Annotated[float, Meta(gt=0, le=1)] | None = 0.1
    hold: Index = 0
    path: str | None = None
    run: Index | None = None


class Schedule(Base):
    lr: SizeGrid
    schedule: Literal["constant", "linear", "polynomial"] = "constant"
    delay: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    hold: Annotated[float, Meta(ge=0, lt=1)] = 0.5
    scale: Positive = 1000.0
    power: Size = 1.0


class Network(Schedule, kw_only=True):
    """One network, with its own optimiser and timescale."""

    hidden: tuple[Count, ...]
    activation: Literal["relu", "silu", "tanh"]
    layer_norm: bool
    last_scale: Size
    optimizer: Literal["sgd", "rmsprop", "adam", "muon"]
    weight_decay: SizeGrid
    encoder: Code = None  # None is `algo.encoder`


class Actor(Network, kw_only=True):
    columns: tuple[Index | str, ...] | None = None
    bias: tuple[float, ...] | None = None
    stochastic: bool = True
    std: Positive = 0.1
    learn_std: bool = False
    truncated: bool = True
    squashed: bool = False
    entropy: SizeGrid = 0.0
    entropy_lr: SizeGrid = 0.0
    target_entropy: RealGrid = -1.0
    target_share: FractionGrid = 0.3
    saturation: SizeGrid = 0.0
    trust: Positive | Literal["auto"] | None = None


class Estimator(Network, kw_only=True):
    """A network that bootstraps from itself, or from a target copy if the rule is semi-gradient."""

    rule: Literal["gradient_td", "corrected_td", "semi_gradient"] = "semi_gradient"
    ridge: SizeGrid = 0.0
    h_penalty: SizeGrid = 0.0
    target_rate: FractionGrid = 1.0
    target_every: Count = 1


class Critic(Estimator, kw_only=True):
    kind: Literal["action", "state"] = "action"
    bins: Annotated[int, Meta(ge=0, le=1001)] = 0
    n_step: Annotated[int, Meta(ge=1, le=100)] | None = 1  # None follows from the discount
    twin: bool = False
    pessimism: SizeGrid = 1.0
    quadratic: bool = False
    centering: FractionGrid = 0.0
    max_rho: Positive = 1.0
    max_actor_rho: Positive = 2.0


class Algo(Base):
    name: str
    family: Literal["neural", "linear", "tabular"]


class Neural(Algo, kw_only=True):
    """What every PyTorch agent has. `agent` is its class."""

    agent: Code
    encoder: Code = "auto"
    envs: Count
    warmup: Count
    steps_per_update: Positive = 0.0  # 0 until the number of steps decides it
    batch_size: Count
    replayed_batches: Count
    fresh_batch: bool
    replay_size: Count | None = None
    recency: bool = False
    focus: Annotated[float, Meta(gt=0, le=1)] | None = 1.0
    standardize: bool
    scale_by_return: bool = False
    longest_horizon: Annotated[int, Meta(ge=10)] = 100
    actor: Actor
    critic: Critic
    capture: bool | None = None

    def networks(self) -> dict[str, Network]:
        return {name: value for name, value in asdict(self).items() if isinstance(value, Network)}


class Linear(Algo):
    """Streaming learners on linear features. `rule` names the step function."""

    rule: Code
    learns: tuple[Literal["trace", "emphasis", "v", "q", "policy"], ...]
    lr: SizeGrid = 0.0
    emphasis_lr: SizeGrid = 0.0
    actor_lr: SizeGrid = 0.0
    scale: Positive = 1000.0
    power: Size = 0.0
    actor_power: Size = 0.0
    ridge: SizeGrid = 0.0
    h_penalty: SizeGrid = 0.0
    lam: FractionGrid = 1.0
    radius: SizeGrid = 0.0
    init_std: Size = 1.0
    emphasis_init_std: Size | None = None  # None is `init_std`


class StepSize(Base):
    """log(k)/k, or lr · (1 + (k − 1)/scale)^−power, where k counts steps or visits from 1."""

    schedule: Literal["log", "polynomial"]
    by: Literal["step", "visit"]
    lr: SizeGrid
    scale: Positive | None
    power: SizeGrid


class Exploration(Base):
    rule: Literal["geometric", "algebraic", "boltzmann"]
    by: Literal["step", "visit"]
    among: Literal["all", "others"]
    epsilon: FractionGrid
    decay: FractionGrid
    scale: Positive
    power: SizeGrid
    temperature: Positive


class Tabular(Algo):
    rule: Code
    critic: StepSize
    explore: Exploration
    eta: Annotated[float, Meta(gt=0, lt=1)]
    averaging: Size | None
    actor: StepSize | None = None
    greedy_critic: bool = False
    bound: Positive | None = None


class Logging(Base):
    every: Count | None
    points: Count
    episodes: Count
    final_episodes: Count
    tensorboard_runs: Index
    checkpoint_seconds: Size
    progress: bool


class Job(Base, kw_only=True):
    """`algo` is an instance of `Algo`.

    `grid` lists its keys that hold a list in place of a number, and `unstacked` those of them whose
    values cannot share a stack.
    """

    algo: Any
    env: Env
    behavior: Behavior
    recipe: str
    network: Literal["default", "mlp", "linear", "linear_critics"]
    seed: Index
    runs: Count
    steps: Count = 0  # 0 until the task's spaces decide it
    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", "float32", "bfloat16"] = "float32"
    workers: Count | None
    log: Logging
    init: str | None = None
    grid: tuple[str, ...] = ()
    unstacked: tuple[str, ...] = ()
