"""Rows that share their work get what each would get alone. A subclass of a decoder is never given a shortcut."""

import numpy as np
import pytest
from support import oracle_of

import unmasklab as ul
from unmasklab.bench.cell import Cell
from unmasklab.bench.measure import decode_cell
from unmasklab.metrics.error_split import learning_error_among

WITHOUT_CHANCE = [
    ("ar", None),
    ("eb:gamma=0.9", None),
    ("eb:gamma=0.9,ties=right", None),
    ("threshold:theta=0.6", None),
    *((name, 3) for name in ("confidence", "entropy", "margin", "halton")),
]
WITH_CHANCE = [("uniform", 3), ("gaussian:sigma=2", 4), ("uniform:block=4", 6), ("entropy:ties=random", 3)]


def subclassed(decoder):
    class Own(type(decoder)):
        pass

    return Own(**decoder.model_dump())


@pytest.mark.parametrize("options", [{}, {"prompts": "prefix:2"}, {"guard": True, "temperature": 0.8}], ids=str)
@pytest.mark.parametrize(("spec", "steps"), WITHOUT_CHANCE + WITH_CHANCE)
def test_sharing_changes_no_error(spec, steps, options):
    oracle, decoder, told = oracle_of("L4", 10), ul.load_decoder(spec, steps), []
    shared = ul.split_error(oracle, decoder, samples=150, progress=told.append, **options)
    alone = ul.split_error(oracle, subclassed(decoder), samples=150, **options)
    assert shared.sampling_error == pytest.approx(alone.sampling_error, abs=1e-8)
    assert shared.sampling_error_map() == pytest.approx(alone.sampling_error_map())
    assert sum(told) == 150


@pytest.mark.parametrize("grammar", ["L1", "L4"])
@pytest.mark.parametrize(("spec", "steps"), WITHOUT_CHANCE + WITH_CHANCE)
def test_a_greedy_cell_has_the_run_of_a_whole_decode(grammar, spec, steps):
    cell = Cell(grammar=grammar, length=12, decoder=spec, steps=steps, sampler="greedy", samples=40).checked()
    told = []
    run = decode_cell(cell, cell.load_denoiser(), progress=told.append)
    whole = ul.decode(cell.oracle(), cell.load_decoder(), samples=40, sampler="greedy")
    for name, array in vars(whole).items():
        assert np.array_equal(getattr(run, name), array), name
    assert sum(told) == 40


def test_the_error_among_some_strings_allows_for_their_rare_branch():
    """The first symbol is a or b, or rarely c. The denoiser is wrong about c alone."""
    rarity, loss = 1e-6, 20.0
    oracle = ul.Oracle(ul.targets.strings({"a": 0.5, "b": 0.5 - rarity, "c": rarity}), 1)
    a, _, c = (oracle.grammar.vocabulary.ids[symbol] for symbol in "abc")
    right = oracle.marginals([oracle.blank])[0]
    logits = np.log(right, where=right > 0, out=np.full(right.shape, -np.inf))
    logits[1, c] -= loss
    denoiser = ul.as_denoiser(
        lambda canvas: np.tile(logits, (len(canvas), 1, 1)), mask_id=5, vocab_size=oracle.vocab_size, blank=oracle.blank
    )
    split = ul.split_error(oracle, ul.load_decoder("uniform", 1), denoiser=denoiser, samples=2000)
    others = learning_error_among(split, lambda strings: strings[:, 1] != a)
    assert others.error_se == pytest.approx(loss * (2 * rarity / 1000) ** 0.5, rel=0.1)
    assert learning_error_among(split, lambda strings: strings[:, 1] == a).error_se == pytest.approx(0, abs=1e-9)
