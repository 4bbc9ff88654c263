"""All that differs between families of masked models, and the facts that a user may state in their place."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from unmasklab.core.settings import Settings

CACHES = ("prefix", "dual")


class Facts(Settings):
    """What a user states of a model. Each overrides its checkpoint and its family."""

    key_kind: ClassVar[str] = "fact"

    mask_id: int | None = Field(default=None, ge=0)
    shifted: bool | None = None
    end_ids: tuple[Annotated[int, Field(ge=0)], ...] | None = Field(default=None, min_length=1)
    attention_block: int | None = Field(default=None, ge=1)


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    #: For a checkpoint that states no mask: its spelling, or its id by the size of the published vocabulary.
    mask_token: str | None = None
    mask_ids: tuple[tuple[int, int], ...] = ()
    #: Whether output i predicts slot i + 1.
    shifted: bool = False
    #: How it is told what to attend to: by a (row, slot) mask; by a (row, 1, slot, slot) one, of booleans or to be
    #: added to the scores; or not at all, so that only rows of one length may share a pass.
    attention: Literal["flat", "boolean", "additive"] | None = None
    #: Whether it was found to read only leftwards unless it is given that mask.
    was_causal: bool = False
    #: A slot sees its own block of this many slots and the earlier ones. None if it sees all.
    block: int | None = None
    #: Tokens that end a text, beside the checkpoint's own end and padding tokens.
    end_tokens: tuple[str, ...] = ()
    #: Whether it must be given a time, which it then ignores.
    takes_time: bool = False
    #: The tokenizer of a checkpoint that comes without one.
    tokenizer: str | None = None
    #: The architecture in transformers that it equals, but for attention masks. Its own code then need not run.
    equals: str | None = None
    chat_options: tuple[tuple[str, Any], ...] = ()
    #: Set on the config before its own code builds the network.
    config_options: tuple[tuple[str, Any], ...] = ()


MASKED_LM = Family(name="masked language model", attention="flat")
_LLADA_MOE = Family(name="LLaDA-MoE", mask_token="<|mask|>", end_tokens=("<|role_end|>",))
_SDAR = Family(name="SDAR", mask_token="<|MASK|>", attention="boolean", block=4, end_tokens=("<|im_end|>",))
_DLLM = Family(
    name="dllm",
    mask_token="<|mask|>",
    attention="additive",
    end_tokens=("<|im_end|>", "<|eot_id|>"),
    chat_options=(("enable_thinking", False),),
)
#: By the `model_type` of the checkpoint's config, in lower case.
FAMILIES = {
    "coda": Family(
        name="CoDA",
        mask_ids=((151_936, 151_669),),
        shifted=True,
        end_tokens=("<|im_end|>",),
        # Its inner model declares no SDPA. Its config says tied, but transformers 4.49 never tied it.
        config_options=(("_attn_implementation", "eager"), ("tie_word_embeddings", False)),
    ),
    # DiffuCoder too, which pads its replies with a token of its own.
    "dream": Family(
        name="Dream", mask_token="<|mask|>", shifted=True, attention="boolean", end_tokens=("<|im_end|>", "<|dlm_pad|>")
    ),
    # LLaDA 1.5 too. Early revisions mishandle the attention mask.
    "llada": Family(
        name="LLaDA", mask_token="<|mdm_mask|>", mask_ids=((126_464, 126_336),), end_tokens=("<|eot_id|>",)
    ),
    "lladamoe": _LLADA_MOE,
    "illada": Family(name="iLLaDA", mask_token="<[MASK]>", attention="flat"),
    **dict.fromkeys(("llada2_moe", "llada21_moe"), replace(_LLADA_MOE, name="LLaDA2", attention="additive", block=32)),
    "sdar": replace(_SDAR, equals="qwen3"),
    "sdar_moe": replace(_SDAR, equals="qwen3_moe"),
    "mdlm": Family(name="MDLM", mask_ids=((50_258, 50_257),), takes_time=True, tokenizer="openai-community/gpt2"),
    **{f"a2d-{base}": replace(_DLLM, equals=base) for base in ("qwen2", "qwen3", "llama")},
    # These mix neighbouring slots outside attention, so padding leaks past the mask.
    **dict.fromkeys(("convbert", "fnet", "funnel", "nystromformer", "yoso"), replace(MASKED_LM, attention=None)),
}


def known_family(config: dict[str, Any], name: str = "") -> Family | None:
    kind = str(config.get("model_type")).lower()
    # LLaDA-MoE's checkpoints have LLaDA's type, but another vocabulary.
    family = FAMILIES.get("lladamoe" if kind == "llada" and "num_experts" in config else kind)
    if family and family.block and isinstance(config.get("block_size"), int):
        return replace(family, block=config["block_size"])
    # Only the name of a checkpoint such as SDAR-8B-Chat-b32 says that its blocks are larger.
    named = re.search(r"sdar[^/\\]*-b([1-9]\d*)\b", f"{name}/{config.get('_name_or_path')}", re.IGNORECASE)
    if family and family.name == _SDAR.name and named:
        return replace(family, block=int(named[1]))
    return family
