"""Configs with the study's keys."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from unmasklab.bench.cell import Cell
from unmasklab.bench.grid import Grid
from unmasklab.core.errors import InputError, check_version, match_name, needs_extra
from unmasklab.core.limits import MAX_STEPS
from unmasklab.core.settings import Draws, Prior, SamplerName, Settings, Several, one_of
from unmasklab.networks.shape import Shape
from unmasklab.networks.stored_grammar import standard_name
from unmasklab.oracle.prompts import PROMPT_SETS
from unmasklab.runtime.yaml_files import read_yaml
from unmasklab.targets.loading import load_grammar
from unmasklab.training.noise import PROFILE, PROFILE_TIMES, Noise, Profile, noise_of_decoder

if TYPE_CHECKING:
    from unmasklab.networks.checkpoint import Checkpoint

#: Version 2 added `training.ema_decay`, and any schedule's spec.
FORMAT_VERSION = 2
LAST_CHECKPOINT = "last.safetensors"
#: What may change when a run goes on.
_FREE_KEYS: dict[str, Any] = {
    **dict.fromkeys(("format_version", "device", "notes", "sweep"), True),
    "training": {"epochs"},
    "evaluation": {"eval_every", "lengths"},
}

#: A key that the study's files hold and that changes nothing here.
Unused = Annotated[Any, Field(exclude=True)]
#: One of PROMPT_SETS, or a spec of prompts, such as span:8-16.
PromptSet = Annotated[
    str, BeforeValidator(lambda name: name if ":" in str(name) else match_name("prompt set", name, PROMPT_SETS))
]


class Section(Settings):
    key_kind: ClassVar[str] = "config key"


class Data(Section):
    grammar: str
    l: int  # noqa: E741
    prior: Prior = "strings"
    batch_size: int = Field(default=64, ge=1)
    train_split: float = Field(default=1.0, gt=0, le=1)


class Model(Shape, Section):
    #: These two follow from the grammar.
    max_len: int | None = Field(default=None, exclude=True)
    vocab_size: int | None = Field(default=None, exclude=True)
    #: The steps of a schedule, and of eq9. 0 means left to right.
    T: int = Field(default=32, ge=0, le=MAX_STEPS)
    eos_weight: float = Field(default=1.0, ge=0)
    sampling_eps: float = Field(default=1e-3, ge=0, lt=1)
    inverse_t: Unused = None

    @property
    def shape(self) -> Shape:
        return Shape(**self.model_dump(include=set(Shape.model_fields)))


class Training(Section):
    epochs: int = Field(default=100, ge=1)
    #: By default, as many batches as hold each training string once, but 16 at most.
    steps_per_epoch: int | None = Field(default=None, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    num_warmup_steps: int = Field(default=100, ge=0)
    weight_decay: float = Field(default=0.01, ge=0)
    loss_type: Annotated[str, one_of("loss", "eq8", "eq9", "cross_entropy")] = "eq8"
    #: Keep a moving average of the weights, which is then the network that is measured and saved.
    ema_decay: float | None = Field(default=None, gt=0, lt=1)
    denoise: Unused = None
    gaussian_noise: Unused = None


class Evaluation(Section):
    eval_every: int = Field(default=10, ge=1)
    n_samples: int = Field(default=500, ge=1)
    #: Training follows the first.
    eval_dataset: Several[PromptSet] = ["unconditional"]
    eval_type: Annotated[str, one_of("eval_type", "full", "random")] = "full"
    #: The lengths of `eval`; data.l by default.
    lengths: Several[int] | None = None
    cutoff: Unused = None


class Paths(Section):
    experiment_name: str = "experiment"
    models_dir: Path = Path("models")
    figures_dir: Path = Path("figures")

    @field_validator("experiment_name", "models_dir", "figures_dir")
    @classmethod
    def _check_inside(cls, name: str | Path) -> str | Path:
        if not Path(name).parts or Path(name).anchor or ".." in Path(name).parts or "\0" in str(name):
            raise ValueError(f"the path {str(name)!r} must name a folder inside the outputs; --out-dir moves those")
        return name


class Config(Section):
    #: That of a snapshot. Configs that users write need none.
    format_version: int = FORMAT_VERSION
    seed: int = Field(default=0, ge=0, lt=2**63)
    device: str = "auto"
    notes: Any = None
    decoding_strategy: Annotated[str, one_of("decoding_strategy", "schedule_driven", "eb", "ebsampler", "ar")] = (
        "schedule_driven"
    )
    #: Any decoder's spec, in place of `decoding_strategy`.
    decoder: str | None = None
    sampling_strategy: SamplerName = "categorical"
    temperature: float = Field(default=1.0, ge=0)
    eb_gamma: float = Field(default=0.1, ge=0)
    data: Data
    model: Model = Model()
    training: Training = Training()
    schedule: Annotated[Noise, BeforeValidator(lambda given: {"type": given} if isinstance(given, str) else given)] = (
        Noise()
    )
    evaluation: Evaluation = Evaluation()
    paths: Paths = Paths()
    #: For `sweep`: a grid's lists, in place of this config's single values.
    sweep: dict[str, Any] = Field(default_factory=dict)
    wandb: Unused = None
    validation: Unused = None
    investigation: Unused = None

    @model_validator(mode="after")
    def _check_loss(self) -> Self:
        if self.model.architecture == "oracle":
            return self
        if self.loss == "cross_entropy" and not self.model.causal:
            raise ValueError(
                f"cross_entropy would show the bidirectional {self.model.architecture} network its answers; "
                "use eq8 or eq9, or the autoregressive architecture"
            )
        if self.loss == "eq9" and not self.model.T:
            raise ValueError("the loss eq9 needs a grid of times; set model.T above 0, or use eq8")
        return self

    @property
    def loss(self) -> str:
        return "cross_entropy" if self.model.causal else self.training.loss_type

    def cell(self) -> Cell:
        """How this config decodes, with the oracle as the denoiser."""
        bounded = f"eb:gamma={self.eb_gamma}"
        scheduled = self.schedule.spec if self.model.T else "ar"
        strategy = {"schedule_driven": scheduled, "eb": bounded, "ebsampler": bounded, "ar": "ar"}
        return Cell(
            grammar=self.data.grammar,
            length=self.data.l,
            prior=self.data.prior,
            prompts=self.prompts_of(self.evaluation.eval_dataset[0]),
            decoder="ar" if self.model.causal else self.decoder or strategy[self.decoding_strategy],
            steps=self.model.T or None,
            sampler=self.sampling_strategy if self.temperature else "greedy",
            temperature=self.temperature or 1.0,
            samples=self.evaluation.n_samples,
            seed=self.seed,
        ).with_the_plans_budget()

    def prompts_of(self, name: str) -> str | None:
        """A prompt set as a cell's prompts. The study's sets start from a blank canvas, even in a task."""
        if name not in PROMPT_SETS:
            return name
        return "canvas:" if load_grammar(self.data.grammar).prompts else None

    def grid(self, outputs: Path) -> Grid:
        listed = {Grid.field_named(key): value for key, value in self.sweep.items()}
        config = self
        if self.model.architecture != "oracle" and "denoisers" not in listed:
            checkpoint = self.own_checkpoint(outputs, "add `sweep: {{checkpoint: {}}}`")
            config, listed = self.with_training_of(checkpoint), listed | {"denoisers": str(checkpoint.path)}
        return Grid(**{Grid.field_named(key): value for key, value in config.cell().columns().items()} | listed)

    def own_checkpoint(self, outputs: Path, how_to_name: str) -> "Checkpoint":
        """The experiment's last checkpoint. It is refused if this config would train another network."""
        with needs_extra("train"):
            from unmasklab.networks.checkpoint import read_checkpoint
        path = self.models(outputs) / LAST_CHECKPOINT
        if not path.exists():
            raise InputError(
                f"there is no checkpoint {path}; run `unmasklab train` on this config, or {how_to_name.format('FILE')}"
            )
        checkpoint = read_checkpoint(path)
        self._check_trains(checkpoint, how_to_name)
        return checkpoint

    def _check_trains(self, checkpoint: "Checkpoint", how_to_name: str) -> None:
        trained_with = stored_config(checkpoint) or self.with_training_of(checkpoint)
        before, now = trained_with.recipe(), self.recipe()
        if self.leaves_noise_to(trained_with):
            now.pop("schedule", None)
        path, done, wanted = checkpoint.path, checkpoint.header.epoch, self.training.epochs
        # A run that is cut short, or still going, is this config's own.
        if done and before["training.epochs"] != wanted:
            before["training.epochs"] = done
        if changed := [key for key in now if self._states(key) and before.get(key, now[key]) != now[key]]:
            differences = "; ".join(f"{key} = {before[key]}, not {now[key]}" for key in changed)
            can_go_on = changed == ["training.epochs"] and before["training.epochs"] < wanted
            raise InputError(
                f"{path} was trained with {differences}. Run `unmasklab train` on this config"
                f"{'' if can_go_on else ', under another paths.experiment_name'}; "
                f"or, to measure that checkpoint as it is, {how_to_name.format(path)}"
            )
        if self._states("schedule") and self.has_edited_noise(checkpoint):
            raise InputError(
                f"{self.schedule.spec} has changed since {path} was trained under it. Run `unmasklab train` on this "
                "config, under another paths.experiment_name; or, to measure that checkpoint as it is, "
                + how_to_name.format(path)
            )
        if done and done < before["training.epochs"]:
            warnings.warn(f"{path} has had {done} of its {before['training.epochs']} epochs", stacklevel=3)

    def leaves_noise_to(self, stored: "Config") -> bool:
        """Whether neither config states a noise. A run then keeps its own, since the decoder may always change."""
        return not self.schedule.is_stated and (stored.decoder is not None or stored.schedule.spec == "uniform")

    def has_edited_noise(self, checkpoint: "Checkpoint") -> bool:
        """Whether this config names the checkpoint's schedule, but its file now gives another p."""
        trained = trained_profile(checkpoint)
        if trained is None or trained.spec != self.schedule.spec:
            return False
        return not trained.agrees_with(self.schedule.profile(trained.table.shape[1]))

    def with_training_of(self, checkpoint: "Checkpoint") -> "Config":
        """It evaluates and decodes as this config does, but tells of the checkpoint's network and training."""
        stored = stored_config(checkpoint) or self
        model = stored.model.model_copy(update=checkpoint.header.shape.model_dump() | {"T": self.model.T})
        data = self.data.model_copy(update=stored.data.model_dump(include={"batch_size", "train_split"}))
        return self.model_copy(update={"model": model, "data": data, "training": stored.training})

    def recipe(self) -> dict[str, Any]:
        """What decides the weights, by dotted key. The grammar and the prior are checked as a network is loaded."""
        values = self.model_dump(mode="json", include={"seed", "data", "model", "training"})
        recipe = _dotted(values) | {"training.loss_type": self.loss, "schedule": self.schedule.spec}
        unused = {
            "eq8": ["model.T"],
            "eq9": ["model.sampling_eps"],
            "cross_entropy": ["model.T", "model.sampling_eps", "schedule", "training.loss_type"],
        }
        left_out = ["data.grammar", "data.prior", *unused[self.loss]]
        return {key: value for key, value in recipe.items() if key not in left_out}

    def _states(self, key: str) -> bool:
        """Whether this config makes a claim on a key of the recipe.

        With a section `training` it tells of all the training, so a key that is left out has its default. Without
        one it may be just for evaluation: only the keys that it has count, and not its seed, schedule or T.
        """
        if "training" in self.model_fields_set:
            return True
        section, _, name = key.partition(".")
        return section in ("data", "model") and name != "T" and name in getattr(self, section).model_fields_set

    def models(self, outputs: Path) -> Path:
        return outputs / self.paths.experiment_name / self.paths.models_dir

    def figures(self, outputs: Path) -> Path:
        return outputs / self.paths.experiment_name / self.paths.figures_dir

    def reseeded(self, seed: int) -> "Config":
        """The same experiment on another seed, under a name of its own."""
        paths = self.paths.model_copy(update={"experiment_name": f"{self.paths.experiment_name}-seed{seed}"})
        return self.model_copy(update={"seed": Draws(samples=0, seed=seed).seed, "paths": paths})

    def identity(self) -> dict[str, Any]:
        """What makes it the same training run, by dotted key and in one spelling. It runs no code."""
        values = self.model_dump(mode="json", exclude=_FREE_KEYS)
        values["data"]["grammar"], values["schedule"] = standard_name(self.data.grammar), self.schedule.spec
        return _dotted(values)

    def notices(self) -> Iterator[str]:
        """What the config says that is not followed."""
        sections = {"": self, "model.": self.model, "training.": self.training, "evaluation.": self.evaluation}
        unused = [
            prefix + key
            for prefix, section in sections.items()
            for key, field in type(section).model_fields.items()
            if field.exclude and field.annotation is Any and key in section.model_fields_set
        ]
        if unused:
            yield f"these keys are not used: {', '.join(unused)}"
        oracle = self.cell().oracle()
        for key, needed in (("max_len", len(oracle.blank)), ("vocab_size", oracle.vocab_size)):
            if (given := getattr(self.model, key)) not in (None, needed):
                yield f"model.{key} is {given}, but follows from the grammar; {needed} is used"
        if self.schedule.sigma is not None and self.schedule.type != "gaussian":
            yield f"schedule.sigma is not used, since the schedule is {self.schedule.spec}"
        if self.model.architecture != "oracle" and not self.model.causal and self.schedule.build().block:
            yield "the schedule's block is for decoding alone; the noise of training spans the whole canvas"
        if self.loss != self.training.loss_type and "loss_type" in self.training.model_fields_set:
            yield f"a causal network trains by cross_entropy, not {self.training.loss_type}"


def stored_config(checkpoint: "Checkpoint") -> Config | None:
    """The config that trained a checkpoint. Nothing that it names is loaded."""
    if "config" not in checkpoint.header.training:
        return None
    try:
        return Config(**checkpoint.header.training["config"])
    except (InputError, TypeError) as error:
        raise InputError(f"the checkpoint {checkpoint.path} is damaged: in its config, {error}") from None


def trained_profile(checkpoint: "Checkpoint") -> Profile | None:
    """The noise that trained a checkpoint, if it had any and tells of it. This runs no user's file."""
    stored, slots = stored_config(checkpoint), checkpoint.header.length + 2
    if stored is None or stored.model.causal:
        return None
    if PROFILE not in checkpoint.tensors:
        return stored.schedule.profile(slots) if stored.schedule.is_built_in else None
    table = checkpoint.tensors[PROFILE].double().numpy()
    if table.shape != (len(PROFILE_TIMES), slots):
        raise InputError(f"the checkpoint {checkpoint.path} is damaged: its noise does not fit its length")
    return Profile(stored.schedule.spec, table)


def _dotted(values: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= {f"{key}.{inner}": entry for inner, entry in value.items()} if isinstance(value, dict) else {key: value}
    return flat


def is_study_config(path: Path) -> bool:
    content = read_yaml(path)
    return isinstance(content, dict) and any(key.lower() in ("data", "model") for key in content)


def config_of(content: Any, path: Path | str) -> Config:
    """From the content of a config or a snapshot. It loads nothing that the file names."""
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a config, with sections such as data and model")
    check_version(path, content.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    with _naming(path):
        return Config(**content)


def load_config(source: Path | dict[str, Any]) -> Config:
    """Checked whole, its grammar, decoder and schedule included."""
    content, path = (source, "the config") if isinstance(source, dict) else (read_yaml(source), str(source))
    config = config_of(content, path)
    with _naming(path):
        if config.schedule.is_stated:
            config = config.model_copy(update={"schedule": config.schedule.checked()})
        elif config.decoder and (noise := noise_of_decoder(config.decoder)):
            config = config.model_copy(update={"schedule": noise.model_copy(update={"sigma": config.schedule.sigma})})
        task_prompts = load_grammar(config.data.grammar).prompts
        if task_prompts and "eval_dataset" not in config.evaluation.model_fields_set:
            evaluation = config.evaluation.model_copy(update={"eval_dataset": [task_prompts]})
            config = config.model_copy(update={"evaluation": evaluation})
        config.cell().checked()
    return config


@contextmanager
def _naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
