"""The same twelve decoders on the bench, each set to about three passes there."""

import numpy as np

import unmasklab as ul
from unmasklab.oracle.prompts import starting_canvases

PASSES = 3
#: For the decoders without a budget: the option, and values that give many passes and few.
KNOBS = {"eb:gamma": (0.001, 60), "threshold:theta": (1, 0.01), "bisect:gamma": (0.001, 60)}


def decoders(slots, eb, threshold, bisect, schedule_steps=(3, 3, 4), passes=PASSES):
    """Specs and steps for a span of `slots`. Blocks and fronts keep their share of it."""
    ranked = ["confidence", "entropy", "margin", "halton", "random", f"confidence:block={slots // passes}"]
    schedules = ["uniform", f"gaussian:sigma={slots / 12:g}", f"gaussian:sigma={slots / 3:g}"]
    unbudgeted = [f"{knob}={value:g}" for knob, value in zip(KNOBS, (eb, threshold, bisect), strict=True)]
    return [
        *((spec, passes) for spec in ranked),
        *zip(schedules, schedule_steps, strict=True),
        *((spec, None) for spec in unbudgeted),
    ]


def at_equal_passes(denoiser, starts):
    def passes(spec, steps=None):
        return ul.decode(denoiser, ul.load_decoder(spec, steps), canvas=starts[:100]).nfe.mean()

    slots = int((starts[0] == denoiser.mask_id).sum())
    knobs = knobs_for(PASSES, passes)
    return decoders(slots, *knobs) if slots == 6 else decoders(slots, *knobs, schedule_steps=(3, 3, 3))


def knobs_for(wanted, passes):
    """By bisection, the value of each of KNOBS at which `passes(spec)` is nearest to `wanted`."""

    def setting(knob, many, few):
        tried = {}
        for _ in range(7):
            value = float(f"{np.sqrt(many * few):.2g}")
            tried[value] = passes(f"{knob}={value}")
            many, few = (value, few) if tried[value] > wanted else (many, value)
        return min(tried, key=lambda value: abs(tried[value] - wanted))

    return [setting(knob, *ends) for knob, ends in KNOBS.items()]


def scores(target, length, prompts, noise, samples, seed=0, specs=None):
    """For each decoder, what a sweep's columns would hold. Signs are turned so that lower is better."""
    oracle = ul.Oracle(ul.load_grammar(target), length)
    denoiser = oracle.imperfect(noise=noise, seed=seed) if noise else oracle
    starts = starting_canvases(oracle, prompts, samples, seed)
    given = oracle.log_prob(starts)
    for spec, steps in specs or at_equal_passes(denoiser, starts):
        decoder = ul.load_decoder(spec, steps)
        split = ul.split_error(oracle, decoder, denoiser=denoiser, samples=samples, seed=seed, prompts=starts)
        greedy = ul.decode(denoiser, decoder, canvas=starts, seed=seed, sampler="greedy")
        log_prob = oracle.log_prob(greedy.tokens) - given
        row = {
            "decoder": spec,
            "steps": steps,
            "nfe": greedy.nfe.mean(),
            "sampling_error": split.sampling_error,
            "both_errors": split.sampling_error + split.learning_error,
            "greedy_prob": -np.exp(log_prob).mean(),
        }
        if prompts is None:
            drawn = ul.decode(denoiser, decoder, canvas=starts, seed=seed)
            for name, run in (("accuracy", drawn), ("greedy_accuracy", greedy)):
                row[name] = -np.mean(np.isfinite(oracle.log_prob(run.tokens)) & ~run.dead_end)
        else:
            row["greedy_log_prob"] = -log_prob.mean()
        yield row
