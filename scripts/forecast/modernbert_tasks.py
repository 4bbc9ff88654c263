"""Four small tasks, and ModernBERT-base's greedy accuracy on them."""

from itertools import permutations

import numpy as np
from published_tasks import FIRST_NAMES, LAST_NAMES
from transformers import AutoTokenizer

import unmasklab as ul

MODEL = "answerdotai/ModernBERT-base"
SLOTS = {"copy": 5, "one_name": 2, "two_first_names": 3, "two_names": 5}
DECODERS = ("left", "random", "confidence")
PROMPTS = 20


def prompts_of(task):
    """Each prompt's text before the slots, and its right answers. A full stop follows the slots."""
    rng = np.random.default_rng(0)
    for _ in range(PROMPTS):
        first, last = (list(rng.choice(names, 3, replace=False)) for names in (FIRST_NAMES, LAST_NAMES))
        full = [f"{one} {other}" for one, other in zip(first, last, strict=True)]
        names = first if task == "two_first_names" else full
        race = "The runners were {}, {} and {}.".format(*names)
        if task == "copy":
            yield "We met {} and {}. Yes, we met".format(*full), [" {} and {}".format(*full)]
        elif task == "one_name":
            yield f"{race} The winner was", [f" {name}" for name in names]
        else:
            yield f"{race} The two fastest were", [" {} and {}".format(*pair) for pair in permutations(names, 2)]


def measure():
    """A row for each task, decoder and number of steps."""
    model = ul.load_model(MODEL, device="cpu", dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    for task, slots in SLOTS.items():
        prompts = list(prompts_of(task))
        canvas = np.array([tokenizer.encode(text + tokenizer.mask_token * slots + ".") for text, _ in prompts])
        for decoder in DECODERS:
            for steps in sorted({1, (slots + 1) // 2, slots}):
                run = ul.decode(model, ul.load_decoder(decoder, steps), canvas=canvas, sampler="greedy")
                written = tokenizer.batch_decode(run.tokens[:, -slots - 2 : -2])
                right = [text in answers for text, (_, answers) in zip(written, prompts, strict=True)]
                yield {"task": task, "decoder": decoder, "steps": steps, "accuracy": float(np.mean(right))}
