"""Small networks with the quirks of CoDA, Dream and LLaDA. A checkpoint carries this file as its own code."""

import torch
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import MaskedLMOutput

WIDTH, HEADS = 32, 2


class CodaConfig(PretrainedConfig):
    model_type = "CoDA"

    def __init__(self, rope_theta=100.0, rope_scaling=None, **options):
        self.rope_theta, self.rope_scaling = rope_theta, rope_scaling
        super().__init__(**options)


class DreamConfig(PretrainedConfig):
    model_type = "Dream"


class LladaConfig(PretrainedConfig):
    model_type = "llada"


class UnknownConfig(PretrainedConfig):
    model_type = "unknown"


class Rotary(nn.Module):
    def __init__(self, saved):
        super().__init__()
        self.register_buffer("inv_freq", 100.0 ** -(torch.arange(0, WIDTH, 2) / WIDTH), persistent=saved)

    def forward(self, slots):
        angles = torch.arange(slots)[:, None] * self.inv_freq
        return torch.cat([angles.sin(), angles.cos()], dim=1)


class Body(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.embed, self.rotary_emb = (
            nn.Embedding(config.vocab_size, WIDTH),
            Rotary(config.model_type in ("Dream", "llada")),
        )
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, ids, attend=None, causal=False):
        hidden = self.embed(ids) + self.rotary_emb(ids.shape[1])
        q, k, v = self.qkv(hidden).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, attend, is_causal=causal)
        return hidden + 8 * mixed.transpose(1, 2).flatten(2)


class StandIn(PreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.model, self.lm_head = Body(config), nn.Linear(WIDTH, config.vocab_size)

    def _init_weights(self, module):
        pass


class Coda(StandIn):
    """Gives a tuple, takes labels second, ignores the attention mask, and adds noise in training mode.

    Its rotary frequencies are not in the checkpoint.
    """

    config_class = CodaConfig

    def __init__(self, config):
        if config.rope_scaling is not None:
            raise NotImplementedError("scaling")
        super().__init__(config)

    def forward(self, input_ids, labels=None, attention_mask=None):
        assert labels is None
        noisy = input_ids.masked_fill(torch.rand(input_ids.shape) < self.training / 2, self.config.mask_token_id)
        return self.lm_head(self.model(noisy)), None


class Dream(StandIn):
    """Hands its mask straight to the attention, so that must be square and boolean."""

    config_class = DreamConfig

    def __init__(self, config):
        super().__init__(config)
        self.post_init()

    def forward(self, input_ids, attention_mask=None):
        rows, slots = input_ids.shape
        if attention_mask is not None:
            assert (attention_mask.shape, attention_mask.dtype) == ((rows, 1, slots, slots), torch.bool)
        return MaskedLMOutput(logits=self.lm_head(self.model(input_ids, attention_mask)))


class Llada(StandIn):
    """Turns causal when it is given a mask, and has no output layer that a hook could reach."""

    config_class = LladaConfig

    def __init__(self, config):
        super().__init__(config)
        self.post_init()

    def forward(self, input_ids, attention_mask=None):
        hidden = self.model(input_ids, causal=attention_mask is not None)
        return MaskedLMOutput(logits=nn.functional.linear(hidden, self.lm_head.weight))


class Unknown(Llada):
    """Of no family that we know, and with rotary frequencies that are not in the checkpoint."""

    config_class = UnknownConfig
