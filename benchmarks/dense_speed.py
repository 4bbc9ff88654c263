"""Marginals of dense targets beside a batched PyTorch forward-backward: one thread, float64, batches of 64.

Each baseline's answer is checked against ours before it is timed. Memory is the most that NumPy held at once,
in a fresh thread so that the engine's kept workspace counts.
"""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from baselines import MASK, TorchHmm, TorchTrigram
from threadpoolctl import threadpool_limits
from timing import compare, print_row, print_speed_up

import unmasklab as ul
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import HiddenMarkov, NGram

BATCH = 64


def oracle_of(model, length):
    vocabulary = Vocabulary.of_symbols([f"w{number}" for number in range(model.symbols)], words=True)
    return ul.Oracle(ul.Grammar(name="random", vocabulary=vocabulary, definition=model), length)


def canvases(oracle, batch, rate=None):
    """Draws from p, masked at `rate`, or each at a rate of its own."""
    canvas, rng = oracle.sample(batch), np.random.default_rng(0)
    canvas[rng.random(canvas.shape) < (rate or rng.random((batch, 1)))] = MASK
    return canvas


def megabytes(work):
    tracemalloc.start()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def targets():
    rng = np.random.default_rng(0)

    def rows(*shape):
        return rng.dirichlet(np.ones(shape[-1]), shape[:-1])

    chain, table = (rows(1000), rows(1000, 1000)), rows(65, 65, 64)
    hmm = {"initial": rows(256), "transitions": rows(256, 256), "emissions": rows(256, 2000)}
    yield "chain of 1,000", NGram.chain(*chain), 256, TorchHmm(*chain)
    yield "trigram over 64", NGram(table=table), 64, TorchTrigram(table)
    yield "HMM of 256 × 2,000", HiddenMarkov(**hmm), 128, TorchHmm(**hmm)


def main():
    torch.set_num_threads(1)
    threadpool_limits(1)
    print(f"{'work':<46}{'unmasklab':>15}{'baseline':>15}")
    for name, model, length, baseline in targets():
        oracle = oracle_of(model, length)
        for masked, rate in (("0 to 100%", None), ("95%", 0.95)):
            canvas = canvases(oracle, BATCH, rate)
            np.testing.assert_allclose(baseline(canvas[:4]), oracle.marginals(canvas[:4]), atol=1e-9)
            times = compare(partial(oracle.marginals, canvas), partial(baseline, canvas), rounds=3, calls=(1, 1))
            print_speed_up(f"{name}, l = {length}, {masked} masked", times, 1)
        print(f"  {megabytes(partial(oracle.marginals, canvas)):.0f} MB for the batch")
        oracles = oracle_of(model, 10 * length), oracle
        passes = [partial(one.marginals, canvases(one, 4, 0.5)) for one in oracles]
        long, short = compare(*passes, rounds=1, calls=(1, 3))
        growth = f"{long / short:7.1f}× the time, {megabytes(passes[0]) / megabytes(passes[1]):.1f}× the memory"
        print_row(f"  4 canvases at l = {10 * length} / at l = {length}", long, short, growth)


if __name__ == "__main__":
    main()
