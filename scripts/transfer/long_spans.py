"""The transfer study with spans of 32 tokens, on RoBERTa-base. From the repository's root:

    python scripts/transfer/long_spans.py [SPANS]

The bench keeps the target, the noise and the scores of configs/transfer.yaml. A span takes half a minute on one core,
and a run resumes. The serial order, and so `sampling_cost`, is left out, since it would triple the passes.
"""

import dbm
import sys

import bench
import numpy as np
import real
import run
from scipy.stats import sem
from texts import texts

import unmasklab as ul
from unmasklab.decoding.forced import Forced
from unmasklab.oracle.prompts import starting_canvases
from unmasklab.runtime.progress import progress_bar
from unmasklab.split.memo import Memo

SPAN, PASSES, PILOT_SPANS = 32, 8, 4
TARGET, LENGTH = "stdlib", SPAN + 4


def twelve(passes):
    """`passes(spec)` says how many a decoder without a budget takes."""
    return bench.decoders(SPAN, *bench.knobs_for(PASSES, passes), schedule_steps=[PASSES] * 3, passes=PASSES)


def windows(model, part, count):
    """Code has the even numbers."""
    least = SPAN + 2 * real.CONTEXT
    long = [
        [text for text in texts(kind, part, least) if len(model.codec.encode(text)) >= least] for kind in real.KINDS
    ]
    return [real.window_of(model.codec, long[number % 2][number // 2], number, SPAN) for number in range(count)]


def follow(model, seen, window, spec, steps=None):
    """The span's `parallel_nll`, and the passes that it took."""
    forced = Forced(Memo(model, window.tokens, seen), ul.load_decoder(spec, steps), window.tokens[None], window.number)
    passes = forced.follow(window.canvas(model.mask_id)[None]).nfe[0]
    return -forced.log_q.sum(), passes


def right_tokens(model, seen, window, spec, steps):
    memo, decoder, canvas = Memo(model, window.tokens, seen), ul.load_decoder(spec, steps), window.canvas(model.mask_id)
    (filled,) = ul.decode(memo, decoder, canvas=canvas, sampler="greedy", seed=window.number).tokens
    return np.mean((filled == window.tokens)[window.first : window.last])


def on_the_model(count):
    """The decoders; and their `parallel_nll`, passes and `right_tokens`, each as (decoder, span)."""
    model, rows = ul.load_model(run.ROBERTA[0]), []
    real.RESULTS.mkdir(parents=True, exist_ok=True)
    with dbm.open(str(real.RESULTS / "long_spans"), "c") as seen:
        pilot = windows(model, "pilot", PILOT_SPANS)
        specs = twelve(lambda spec: np.mean([follow(model, seen, window, spec)[1] for window in pilot]))
        with progress_bar("spans", count) as advance:
            for window in windows(model, "held_out", count):
                given = model, seen, window
                rows.append([(*follow(*given, *spec), right_tokens(*given, *spec)) for spec in specs])
                advance(1)
    return specs, np.transpose(rows)


def on_the_bench(noise):
    oracle = ul.Oracle(ul.load_grammar(TARGET), LENGTH)
    noisy, starts = oracle.imperfect(noise=noise, seed=1), starting_canvases(oracle, f"span:{SPAN}", 100, seed=1)
    specs = twelve(lambda spec: ul.decode(noisy, ul.load_decoder(spec), canvas=starts).nfe.mean())
    return run.on_the_bench(TARGET, LENGTH, f"span:{SPAN}", noise, samples=1000, seed=1, specs=specs)


if __name__ == "__main__":
    nats = on_the_bench(noise=1)["both_errors"].to_numpy()
    # The logarithm keeps the order, and keeps tiny probabilities apart.
    refill = -np.log(-on_the_bench(noise=2)["greedy_prob"].to_numpy())
    specs, (nll, passes, right) = on_the_model(int(sys.argv[1]) if sys.argv[1:] else 60)
    print("| decoder | passes | bench, nats | `parallel_nll` | less `confidence`'s | `right_tokens` |")
    for n in np.argsort(nll.mean(axis=1)):
        gap = nll[n] - nll[0]
        costs = f"{nats[n]:.1f} | {nll[n].mean():.1f} | {gap.mean():+.1f} ± {sem(gap):.1f}"
        print(f"| `{specs[n][0]}` | {passes[n].mean():.1f} | {costs} | {right[n].mean():.3f} |")
    print("parallel_nll", run.agreement(nats, nll))
    print("right_tokens", run.agreement(refill, -right))
