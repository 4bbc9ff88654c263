"""What a checkpoint is: its family and its special tokens. Nothing is guessed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from unmasklab.core.errors import InputError
from unmasklab.pretrained.chats import ChatTemplate
from unmasklab.pretrained.families import MASKED_LM, Facts, Family, known_family
from unmasklab.pretrained.text import Codec

STATE_FACTS = (
    "state whether output i predicts slot i + 1 (--shifted or --no-shifted; in Python, shifted=), "
    "and --mask-id and --end-ids where its files do not"
)


def family_of(name: str, config: dict[str, Any], facts: Facts) -> Family:
    family = known_family(config, name) or _other_family(name, config, facts)
    if family.takes_time and config.get("time_conditioning"):
        raise InputError(
            f"{name} reads the noise level, which decoders do not give; choose one without time_conditioning"
        )
    # dllm's block-causal checkpoints have the same config as its others, and no name says how large the blocks are.
    if family.name == "dllm" and "bd3lm" in Path(name).name.lower() and not facts.attention_block:
        raise InputError(
            f"{name} was trained block by block, and its files do not say how large a block is; "
            "state that with --attention-block (in Python, attention_block=)"
        )
    if facts.attention_block:
        is_boolean = family.attention == "boolean"
        family = replace(family, block=facts.attention_block, attention="boolean" if is_boolean else "additive")
    return family if facts.shifted is None else replace(family, shifted=facts.shifted)


def _other_family(name: str, config: dict[str, Any], facts: Facts) -> Family:
    kind, own_code = config.get("model_type"), config.get("auto_map") or {}
    if kind == "nemotron_labs_diffusion" and facts.shifted is None:
        raise InputError(
            f"{name} reads its prompt and finished blocks from left to right, which unmasklab cannot do; "
            "to run it with all slots read both ways, pass --no-shifted (in Python, shifted=False)"
        )
    one_way = config.get("is_decoder") or config.get("is_encoder_decoder")
    if "AutoModelForMaskedLM" in own_code or (kind in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not one_way):
        return MASKED_LM
    if own_code or kind not in transformers.CONFIG_MAPPING:
        family = Family(name=str(kind))
    elif config.get("is_encoder_decoder") or kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise InputError(f"{name} is of the type {kind!r}, and cannot fill masks; choose a masked model")
    elif one_way or (facts.mask_id is None and facts.shifted is None and config.get("mask_token_id") is None):
        raise InputError(
            f"{name} states no mask, and its architecture {kind!r} is causal: it reads from left to right only; "
            f"choose a masked model. If this one was trained on masks, {STATE_FACTS}"
        )
    else:
        # Given a whole mask, such an architecture reads both ways.
        family = Family(name=str(kind), attention="additive", equals=kind)
    if facts.shifted is None:
        raise InputError(f"{name} is of no family that unmasklab knows; if it was trained on masks, {STATE_FACTS}")
    return family


def codec_of(
    name: str, config: dict[str, Any], generation: dict[str, Any], tokenizer: Any, family: Family, facts: Facts
) -> Codec:
    """`generation` holds the settings of generation_config.json."""
    vocab, size = tokenizer.get_vocab(), config.get("vocab_size")
    if len(vocab) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer files; save its tokenizer beside its weights")
    mask_id = _stated_mask(name, config, tokenizer, family) if facts.mask_id is None else facts.mask_id
    chat = ChatTemplate(tokenizer, dict(family.chat_options))
    ends = facts.end_ids or [
        tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id,
        *_listed(config.get("eos_token_id")),
        tokenizer.pad_token_id,
        *map(vocab.get, family.end_tokens),
        *(token for token in _listed(generation.get("eos_token_id")) if token in range(size or len(vocab))),
        vocab.get(chat.end_of_reply),
    ]
    end_ids = tuple(token for token in dict.fromkeys(ends) if token not in (None, mask_id))
    if size is not None and (largest := max(mask_id, *facts.end_ids or (0,))) >= size:
        raise InputError(f"{name} has no token {largest}: its ids end at {size - 1}; check --mask-id and --end-ids")
    # RoBERTa has two more positions than it can use, which only its tokenizer says.
    limits = [config.get(key) for key in ("max_position_embeddings", "max_sequence_length", "model_length")]
    context = min(filter(None, [*limits, tokenizer.model_max_length]))
    return Codec(tokenizer, mask_id, end_ids, context, chat)


def _listed(ids: Any) -> list[Any]:
    return [token for token in (ids if isinstance(ids, list | tuple) else [ids]) if token is not None]


def _stated_mask(name: str, config: dict[str, Any], tokenizer: Any, family: Family) -> int:
    stated = {config.get("mask_token_id"), tokenizer.mask_token_id} - {None}
    if len(stated) > 1:
        raise InputError(
            f"the config of {name} has the mask id {config['mask_token_id']}, but its tokenizer has "
            f"{tokenizer.mask_token_id}; state the right one with --mask-id (in Python, mask_id=)"
        )
    published = dict(family.mask_ids).get(config.get("vocab_size", 0))
    mask_id = stated.pop() if stated else tokenizer.get_vocab().get(family.mask_token, published)
    if mask_id is None:
        raise InputError(
            f"{name} has no mask token; choose a masked model, or state it with --mask-id (in Python, mask_id=)"
        )
    return int(mask_id)
