"""A model that is sure of texts that a test chooses."""

from functools import cache

import torch
from tiny_models import chat_tokenizer

import unmasklab as ul


@cache
def tokenizer_with(template=None):
    tokenizer = chat_tokenizer("<|mask|>")
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.mask_token, tokenizer.chat_template = "<|mask|>", template or tokenizer.chat_template
    return tokenizer


class Scripted(torch.nn.Module):
    """From the first mask that it ever sees, it writes `text` and ends. After `steps` passes it writes `later`."""

    def __init__(self, tokenizer, text, later=None, steps=4, sure=20.0):
        super().__init__()
        self.tokenizer, self.text, self.later, self.steps, self.sure = tokenizer, text, later, steps, sure
        self.start, self.seen = None, []

    def forward(self, ids):
        masks = ids[0] == self.tokenizer.mask_token_id
        logits = torch.zeros(*ids.shape, len(self.tokenizer))
        self.start = int(masks.int().argmax()) if self.start is None else self.start
        self.seen.append(self.tokenizer.decode(ids[0, : self.start]))
        text = self.later if self.later and len(self.seen) > self.steps else self.text
        tokens = self.tokenizer.encode(text, add_special_tokens=False) + [self.tokenizer.eos_token_id] * ids.shape[1]
        slots = torch.arange(self.start, ids.shape[1])
        logits[:, slots, torch.tensor(tokens[: len(slots)])] = self.sure
        return logits


def scripted(text, later=None, template=None, **options):
    network = Scripted(tokenizer_with(template), text, later, **options)
    model = ul.load_model(network, network.tokenizer, shifted=False)
    # Loading has probed it.
    network.start, network.seen = None, []
    return model


def applied(text, repairs):
    for repair in reversed(repairs):
        assert text[repair.start : repair.start + len(repair.before)] == repair.before
        text = text[: repair.start] + repair.after + text[repair.start + len(repair.before) :]
    return text
