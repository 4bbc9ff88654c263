"""What `--model_args` and a task's `generation_kwargs` may say."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from lm_eval.models.utils import normalize_gen_kwargs
from pydantic import Field

from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder
from unmasklab.core.sampling import CoupleSpec
from unmasklab.core.settings import Settings, one_of
from unmasklab.core.specs import spell_spec
from unmasklab.decoders.specs import BUILT_IN
from unmasklab.pretrained.families import CACHES

#: Options of other generators, at the value that asks for nothing.
NEUTRAL = {"num_beams": 1, "repetition_penalty": 1, "num_return_sequences": 1, "min_p": 0, "top_k": -1}


class ModelArguments(Settings):
    """All of `--model_args` but those of `load_model`. docs/benchmarks.md describes them."""

    key_kind: ClassVar[str] = "model argument"
    synonyms: ClassVar[dict[str, str]] = {"mc_num": "draws", "cfg_scale": "guidance", "max_new_tokens": "max_gen_toks"}

    decoder: str = "confidence"
    steps: int | None = Field(default=None, ge=1)
    cache: Annotated[str, one_of("cache", *CACHES)] | None = None
    guidance: float | None = Field(default=None, ge=0)
    couple: str | None = None
    early_exit: bool = True
    max_gen_toks: int = Field(default=256, ge=1)
    max_length: int | None = Field(default=None, ge=4)
    draws: int = Field(default=128, ge=1)
    seed: int | None = Field(default=None, ge=0)
    batch_size: int = Field(default=1, ge=1)
    enable_thinking: bool | None = None
    chat_template_args: dict[str, Any] = Field(default_factory=dict)

    @property
    def chat_options(self) -> dict[str, Any]:
        thinking = {} if self.enable_thinking is None else {"enable_thinking": self.enable_thinking}
        return self.chat_template_args | thinking

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """The harness splits `decoder=name:a=1,b=2` at its comma, so `b` is put back. So is `name,b=2`'s.

        The same goes for the options of `couple`.
        """
        own = {key: value for key, value in arguments.items() if value not in (None, "none")}
        if str(own.get("batch_size")).startswith("auto"):
            raise InputError("the batch size is not found automatically; give --batch_size a number")
        if "couple" in own:
            coupling = CoupleSpec.parse(str(own["couple"])).model_dump()
            coupling |= {key: own.pop(key) for key in ("strength", "field") if key in own}
            own["couple"] = str(CoupleSpec(**coupling))
        split_off = [key for key in own if key not in {*cls.model_fields, *cls.synonyms}]
        spec = str(own.get("decoder", cls.model_fields["decoder"].default))
        if "=" not in spec:
            # Any other key is more likely a misspelt argument.
            split_off = [key for key in split_off if key in BUILT_IN.get(spec, Decoder).model_fields]
        if split_off:
            options = spell_spec("", {key: own.pop(key) for key in split_off}).removeprefix(":")
            own["decoder"] = spec + ("," if "=" in spec else ":") + options
        return cls(**own)


class RequestOptions(Settings):
    """How one request's text is written."""

    key_kind: ClassVar[str] = "generation option"

    until: tuple[str, ...]
    max_gen_toks: int = Field(ge=1)
    min_new_tokens: int = Field(default=0, ge=0)
    #: At 0 it is greedy.
    temperature: float = Field(default=1.0, ge=0)
    top_p: float = Field(default=1.0, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)

    @classmethod
    def of(cls, asked: Mapping[str, Any], max_gen_toks: int) -> Self:
        stated = {key: value for key, value in asked.items() if value not in (None, NEUTRAL.get(key))}
        options = dict(normalize_gen_kwargs(stated, max_gen_toks))
        if not options.pop("do_sample"):
            options["temperature"] = 0
        options["until"] = [text for text in options["until"] if text]
        if unknown := [key for key in options if key not in cls.model_fields]:
            raise InputError(
                f"the task asks for {unknown[0]}={options[unknown[0]]!r}, but the generation options are do_sample, "
                f"{', '.join(cls.model_fields)}; to run without it, pass --gen_kwargs {unknown[0]}=None"
            )
        return cls(**options)
