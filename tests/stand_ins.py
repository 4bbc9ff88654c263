"""Small networks with the quirks of the published families. A checkpoint carries this file as its own code."""

import torch
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import MaskedLMOutput
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

WIDTH, HEADS = 32, 2


class CodaConfig(PretrainedConfig):
    model_type = "CoDA"

    def __init__(self, rope_theta=100.0, rope_scaling=None, **options):
        self.rope_theta, self.rope_scaling = rope_theta, rope_scaling
        super().__init__(**options)


class DreamConfig(PretrainedConfig):
    model_type, rope_theta, hidden_size, num_attention_heads = "Dream", 100.0, WIDTH, 1


class LladaConfig(PretrainedConfig):
    model_type = "llada"


class IlladaConfig(PretrainedConfig):
    model_type = "illada"


class Llada2Config(PretrainedConfig):
    model_type = "llada2_moe"


class MdlmConfig(PretrainedConfig):
    model_type = "mdlm"


class UnknownConfig(PretrainedConfig):
    model_type = "unknown"


def frequencies():
    return 100.0 ** -(torch.arange(0, WIDTH, 2) / WIDTH)


class Rotary(nn.Module):
    """Its frequencies are not in the checkpoint."""

    def __init__(self):
        super().__init__()
        self.register_buffer("inv_freq", frequencies(), persistent=False)

    def forward(self, positions):
        angles = positions[..., None] * self.inv_freq
        return torch.cat([angles.sin(), angles.cos()], dim=-1)


class Turning(Rotary):
    """LLaDA's: it turns each layer's queries and keys, and always counts from 0."""

    def get_rotary_embedding(self, slots, device):
        angles = torch.arange(slots, device=device)[:, None] * self.inv_freq[::HEADS].repeat(2)
        return angles.sin()[None, None], angles.cos()[None, None]

    def apply_rotary_pos_emb(self, sin, cos, heads):
        first, second = heads.chunk(2, dim=-1)
        return heads * cos + torch.cat([-second, first], dim=-1) * sin

    def forward(self, heads):
        return self.apply_rotary_pos_emb(*self.get_rotary_embedding(heads.shape[2], heads.device), heads)


class Layer(nn.Module):
    def __init__(self, turns):
        super().__init__()
        self.qkv, self.turn = nn.Linear(WIDTH, 3 * WIDTH), Turning() if turns else nn.Identity()

    def forward(self, hidden, attention_mask, causal, cache):
        q, k, v = self.qkv(hidden).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        q, k = self.turn(q), self.turn(k)
        if cache is not None:
            k, v = cache.update(k, v, 0)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, attention_mask, is_causal=causal)
        return hidden + 8 * mixed.transpose(1, 2).flatten(2)


class Body(nn.Module):
    def __init__(self, config, turns):
        super().__init__()
        self.embed, self.rotary_emb = nn.Embedding(config.vocab_size, WIDTH), Rotary()
        self.layers, self.turns = nn.ModuleList([Layer(turns)]), turns

    def forward(self, ids, attend=None, causal=False, positions=None, cache=None):
        positions = torch.arange(ids.shape[1], device=ids.device) if positions is None else positions
        hidden = self.embed(ids) if self.turns else self.embed(ids) + self.rotary_emb(positions)
        return self.layers[0](hidden, attention_mask=attend, causal=causal, cache=cache)


class StandIn(PreTrainedModel):
    auto, turns = "AutoModel", False

    def __init__(self, config):
        super().__init__(config)
        self.model, self.lm_head = Body(config, self.turns), nn.Linear(WIDTH, config.vocab_size)

    def _init_weights(self, module):
        pass


class Coda(StandIn):
    """Gives a tuple, takes labels second, ignores the attention mask, and adds noise in training mode."""

    config_class = CodaConfig

    def __init__(self, config):
        if config.rope_scaling is not None:
            raise NotImplementedError("scaling")
        if config._attn_implementation != "eager" and config.name_or_path:
            raise ValueError("its inner model has no other attention")
        super().__init__(config)

    def forward(self, input_ids, labels=None, attention_mask=None):
        assert labels is None
        hidden = torch.rand(input_ids.shape, device=input_ids.device) < self.training / 2
        noisy = input_ids.masked_fill(hidden, self.config.mask_token_id)
        return self.lm_head(self.model(noisy)), None


class Dream(StandIn):
    """Hands its mask straight to the attention, so that must be square and boolean.

    Its rotary frequencies come from an entry that transformers 5 has dropped.
    """

    config_class = DreamConfig

    def __init__(self, config):
        super().__init__(config)
        self.model.rotary_emb.inv_freq = ROPE_INIT_FUNCTIONS["default"](config, None)[0]

    def forward(self, input_ids, attention_mask=None, position_ids=None, use_cache=True):
        rows, slots = input_ids.shape
        if attention_mask is not None:
            assert (attention_mask.shape, attention_mask.dtype) == ((rows, 1, slots, slots), torch.bool)
        return MaskedLMOutput(logits=self.lm_head(self.model(input_ids, attention_mask, positions=position_ids)))


class Llada(StandIn):
    """Turns causal when it is given a mask, and scales its logits after the output layer."""

    config_class, turns = LladaConfig, True

    def forward(self, input_ids, attention_mask=None):
        hidden = self.model(input_ids, causal=attention_mask is not None)
        return MaskedLMOutput(logits=self.lm_head(hidden).mul_(0.5))

    def tie_weights(self):
        pass


class TiedLlada(Llada):
    """Names its input embedding as its output layer."""

    def __init__(self, config):
        super().__init__(config)
        del self.lm_head

    def get_output_embeddings(self):
        return self.model.embed

    def forward(self, input_ids):
        return MaskedLMOutput(logits=nn.functional.linear(self.model(input_ids), self.model.embed.weight) / 8)


class LladaMoe(Llada):
    """Has LLaDA's type, but another mask, which its config does not state."""


class Illada(StandIn):
    """Registers as a causal model, and lists its tied weights as version 4 did. Its checkpoint has them once."""

    config_class, auto, _tied_weights_keys = IlladaConfig, "AutoModelForCausalLM", ["lm_head.weight"]

    def get_input_embeddings(self):
        return self.model.embed

    def get_output_embeddings(self):
        return self.lm_head

    def forward(self, input_ids, attention_mask=None, position_ids=None):
        attend = None if attention_mask is None else attention_mask.bool()[:, None, None]
        return MaskedLMOutput(logits=self.lm_head(self.model(input_ids, attend, positions=position_ids) / 8))


class Llada2(StandIn):
    """Attends as its mask says, and insists on a square one even when it has a cache."""

    config_class, auto, _supports_sdpa = Llada2Config, "AutoModelForCausalLM", True

    def forward(self, input_ids, attention_mask, position_ids=None, past_key_values=None, use_cache=False):
        rows, slots = input_ids.shape
        assert attention_mask.shape == (rows, 1, slots, slots)
        hidden = self.model(input_ids, attention_mask, positions=position_ids, cache=past_key_values)
        return MaskedLMOutput(logits=self.lm_head(hidden))


class Mdlm(StandIn):
    """Takes no attention mask, needs a time that it ignores, and gives bare logits."""

    config_class, auto = MdlmConfig, "AutoModelForMaskedLM"

    def forward(self, input_ids=None, timesteps=None):
        return self.lm_head(self.model(input_ids) + torch.zeros_like(timesteps)[:, None, None])


class Unknown(Llada):
    """Of no family that we know, and registered as a causal model."""

    config_class, auto = UnknownConfig, "AutoModelForCausalLM"


class CausalByDefault(Unknown):
    """Reads both ways only when its sampler hands it a mask, as Stable-DiffCoder does."""

    def forward(self, input_ids, attention_mask=None):
        hidden = self.model(input_ids, attention_mask, causal=attention_mask is None)
        return MaskedLMOutput(logits=self.lm_head(hidden))


class MisreadsMask(CausalByDefault):
    """Takes a mask for booleans, and so turns an additive one inside out."""

    def forward(self, input_ids, attention_mask=None):
        return super().forward(input_ids, None if attention_mask is None else attention_mask != 0)


class OwnBlocks(Unknown):
    """Block-causal by a mask of its own."""

    def forward(self, input_ids):
        block = torch.arange(input_ids.shape[1]) // getattr(self.config, "own_block", 4)
        return MaskedLMOutput(logits=self.lm_head(self.model(input_ids, block <= block[:, None])))
