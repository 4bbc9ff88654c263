"""Checkpoints with random weights, small enough to build in a test."""

import json
import shutil
import warnings
from pathlib import Path
from unittest.mock import patch

import stand_ins
import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CHAT = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CORPUS = ["def add(a, b):\n    return a + b\n", "the cat sat on the mat, and the dog sat on the log"]


def byte_tokenizer(special):
    """Every byte, a few merges, and the `special` tokens last."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=290, initial_alphabet=alphabet, show_progress=False)
    )
    tokenizer.add_special_tokens([AddedToken(token, lstrip=token == "[MASK]") for token in special])
    return tokenizer


def bert_tokenizer(**options):
    core = byte_tokenizer(["[CLS]", "[SEP]", "[PAD]", "[MASK]"])
    ends = [(token, core.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    core.post_processor = processors.TemplateProcessing(single="[CLS] $A [SEP]", special_tokens=ends)
    named = {"cls_token": "[CLS]", "sep_token": "[SEP]", "pad_token": "[PAD]", "mask_token": "[MASK]"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **named | options)


def sentencepiece(byte_fallback):
    pieces = ["<unk>", "▁", "▁the", "x", "é", *(f"<0x{byte:02X}>" for byte in range(256 * byte_fallback))]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0, byte_fallback=byte_fallback))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    core.add_tokens(["<tool_call>"])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>")


def save_masked_lm(folder, kind="modernbert", context=2048, seed=0, **tokenizer_options):
    """Its output layer is wider than its tokenizer, as real ones are."""
    tokenizer = bert_tokenizer(**tokenizer_options)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer) + 6,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=context,
        initializer_range=0.3,
        pad_token_id=tokenizer.pad_token_id,
        **dict.fromkeys(("bos_token_id", "cls_token_id"), tokenizer.cls_token_id),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), tokenizer.sep_token_id),
    )
    torch.manual_seed(seed)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def chat_tokenizer(*more):
    core = byte_tokenizer(["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|eot_id|>", *more])
    named = {"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=CHAT, **named)


def edit_config(folder, **changes):
    config = Path(folder, "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))


def save_qwen(folder, kind, mask="<|mask|>", base="qwen3"):
    """Qwen3's weights under the `model_type` of a family that was made from it. Gives the network."""
    tokenizer = chat_tokenizer(mask)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
    if base == "qwen3_moe":
        sizes |= {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
    config = transformers.AutoConfig.for_model(
        base,
        vocab_size=len(tokenizer) + 6,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
        **sizes,
    )
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config).eval()
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    edit_config(folder, model_type=kind)
    network.config.model_type = kind
    return network


def save_stand_in(folder, family):
    """Gives the network as it was built, which never went through loading."""
    kind = getattr(stand_ins, family)
    is_llada = issubclass(kind, stand_ins.Llada) and family != "LladaMoe"
    mask = "<[MASK]>" if family == "Illada" else "<|mask|>"
    tokenizer = chat_tokenizer() if is_llada else chat_tokenizer(mask)
    stated = {
        "model_type": kind.config_class.model_type,
        "vocab_size": len(tokenizer) + 6,
        "max_sequence_length" if is_llada else "max_position_embeddings": 2048,
        "auto_map": {"AutoConfig": f"stand_ins.{kind.config_class.__name__}", kind.auto: f"stand_ins.{family}"},
        "tie_word_embeddings": family == "Illada",
    }
    if is_llada or family in ("Coda", "Dream", "Mdlm"):
        stated["mask_token_id"] = len(tokenizer) + 2 if is_llada else tokenizer.convert_tokens_to_ids(mask)
    if family == "LladaMoe":
        stated["num_experts"] = 2
    with warnings.catch_warnings(action="ignore"):
        config = kind.config_class(**stated)
        config.rope_scaling = None
        torch.manual_seed(0)
        with patch.dict(stand_ins.ROPE_INIT_FUNCTIONS, default=lambda *_: (stand_ins.frequencies(), 1)):
            network = kind(config).eval()
    weights = network.state_dict()
    if family == "Illada":
        network.lm_head.weight = network.model.embed.weight
        del weights["lm_head.weight"]
    tokenizer.save_pretrained(folder)
    torch.save(weights, Path(folder, "pytorch_model.bin"))
    Path(folder, "config.json").write_text(json.dumps(stated))
    shutil.copy(stand_ins.__file__, folder)
    return network
