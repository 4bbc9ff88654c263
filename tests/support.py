"""Shorthands that tests of several folders share."""

import time
from cProfile import Profile
from math import log
from pathlib import Path

import numpy as np
import pytest
import yaml
from reference import MASK, SOS, FixedPrediction

import unmasklab as ul

TINY = {
    "device": "cpu",
    "decoding_strategy": "ar",
    "data": {"grammar": "aNbN", "l": 8, "batch_size": 16},
    "model": {"n_layers": 1, "embed_dim": 16, "n_head": 2, "dim_feedforward": 32, "dropout": 0.1, "T": 4},
    "training": {"epochs": 4, "steps_per_epoch": 5, "learning_rate": 0.01, "num_warmup_steps": 5},
    "evaluation": {"eval_every": 2, "n_samples": 40},
    "paths": {"experiment_name": "tiny"},
}


LAST = "outputs/tiny/models/last.safetensors"


def write_config(path="tiny.yaml", **changes):
    merged = TINY | {key: TINY.get(key, {}) | new if isinstance(new, dict) else new for key, new in changes.items()}
    Path(path).write_text(yaml.safe_dump(merged))
    return path


def decode(denoiser, spec, steps=None, **options):
    return ul.decode(denoiser, ul.load_decoder(spec, steps), **options)


def oracle_of(name, length, prior="strings"):
    return ul.Oracle(ul.load_grammar(name), length, prior)


class Blurred(ul.Denoiser):
    """The oracle, mixed with a guess among the tokens."""

    def __init__(self, oracle, noise):
        self.oracle, self.noise = oracle, noise
        self.mask_id, self.vocab_size, self.blank = MASK, oracle.vocab_size, oracle.blank

    def __call__(self, canvas, t=None):
        table = (1 - self.noise) * self.oracle.marginals(canvas) + self.noise * (np.arange(self.vocab_size) != MASK)
        return FixedPrediction(table / table.sum(axis=2, keepdims=True), MASK)


def enumerated_kl(truth, rows_of, choose):
    """KL(p ‖ output) for a decoder whose choice is a function of the canvas."""
    divergence = 0
    for target, p in zip(truth.canvases, truth.p, strict=True):
        canvas, q, step = np.where(target == SOS, SOS, MASK), 1, 0
        while (canvas == MASK).any():
            step, rows = step + 1, rows_of(canvas)
            slots = choose(canvas, rows, step)
            q *= rows[slots, target[slots]].prod()
            canvas[slots] = target[slots]
        divergence += p * log(p / q)
    return divergence


def skip_without_model(name):
    """Skips where the hub's model is neither in the cache nor within reach."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, "config.json", etag_timeout=5)
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded here: {type(error).__name__}")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def calls_of(function, *arguments, **options):
    """How many calls it makes, as a measure of work that no machine changes; and its result."""
    profile = Profile()
    result = profile.runcall(function, *arguments, **options)
    return sum(entry.callcount for entry in profile.getstats()), result
