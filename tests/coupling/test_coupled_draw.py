"""The coupled draw against its definition, worked out in plain NumPy."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from fake_devices import fake_device
from scipy.stats import chisquare
from support import decode

import unmasklab as ul
from unmasklab.coupling import chains, samplers, states
from unmasklab.coupling.joints import turn_into_moves
from unmasklab.coupling.lifts import FOR_TEXT
from unmasklab.coupling.samplers import coupled


def scaled(lift, left, right):
    joint = lift * np.outer(left, right)
    for _ in range(200):
        joint *= (right / joint.sum(axis=0).clip(min=1e-300))[None]
        joint *= (left / joint.sum(axis=1).clip(min=1e-300))[:, None]
    return joint


class World:
    """A denoiser with fixed rows, whose last token is MASK, and texts of its ids."""

    def __init__(self, folder, slots=3, size=4, seed=0, spread=1.0):
        rng = np.random.default_rng(seed)
        self.size, self.slots, self.logits = size, slots, rng.normal(size=(slots, size)) * spread
        self.blank = np.full((1, slots), size)
        self.denoiser = ul.as_denoiser(self.network, mask_id=size, vocab_size=size + 1, blank=self.blank)
        firsts = rng.integers(size, size=20 * size)
        self.pairs = list(zip(firsts, (3 * firsts + rng.poisson(0.6, len(firsts))) % size, strict=True))
        self.path = folder / "pairs.txt"
        self.path.write_text("".join(f"{a} {b}\n" for a, b in self.pairs))

    def network(self, canvas):
        return np.broadcast_to(self.logits, (len(canvas), *self.logits.shape))

    def sampler(self, **options):
        return ul.Sampler(couple=self.path, **options)

    def rows(self, temperature=1.0, top_k=None):
        weights = np.exp(self.logits / temperature)
        weights *= (-weights).argsort(axis=1).argsort(axis=1) < (top_k or self.size)
        return weights / weights.sum(axis=1, keepdims=True)

    def counts(self):
        counts = np.zeros((self.size, self.size))
        np.add.at(counts, tuple(np.transpose(self.pairs)), 1)
        return counts

    def lift(self, is_listed):
        """P(b | a) / P(b) with Witten and Bell's smoothing. That of a pair with an unlisted token is 1."""
        counts = self.counts()
        unigram, followers = counts.sum(axis=0) / counts.sum(), (counts > 0).sum(axis=1, keepdims=True)
        ratio = np.divide(counts, unigram, out=np.zeros_like(counts), where=unigram > 0)
        return np.where(is_listed, (ratio + followers) / (counts.sum(axis=1, keepdims=True) + followers), 1)

    def law(self, listed=256, **sharpening):
        """With an axis for each slot. Treating all unlisted tokens alike is the same as lumping them."""
        rows = self.rows(**sharpening)
        law = rows[0]
        for left, right in pairwise(rows):
            is_listed = [(-row).argsort(kind="stable").argsort() < listed for row in (left, right)]
            joint = scaled(self.lift(np.outer(*is_listed)), left, right)
            law = law[..., None] * (joint / left.clip(min=1e-300)[:, None])
        return law

    def stated_law(self, sampler, **sharpening):
        every = np.indices([self.size] * self.slots).reshape(self.slots, -1).T
        prediction, rows, ready = self.denoiser(self.blank), np.zeros(len(every), int), coupled(sampler, self.denoiser)
        gains = chains.log_gains(prediction, self.blank, self.blank == self.size, ready, every, rows)
        apart = self.rows(**sharpening)[np.arange(self.slots), every].prod(axis=1)
        return (apart * np.exp(gains.sum(axis=1))).reshape([self.size] * self.slots)


def list_only(monkeypatch, listed):
    for module in (chains, states):
        monkeypatch.setattr(module, "LISTED", listed)


def assert_drawn_from(law, tokens):
    seen = np.zeros(law.shape)
    np.add.at(seen, tuple(tokens.T), 1)
    expected = law * len(tokens)
    assert not seen[law == 0].any()
    common, rare = expected >= 5, (expected < 5) & (law > 0)
    cells = [np.append(part[common], part[rare].sum()[None][: int(rare.any())]) for part in (seen, expected)]
    assert chisquare(*cells).pvalue > 1e-3


@pytest.mark.parametrize("listed", [256, 2])
@pytest.mark.parametrize("sharpening", [{}, {"temperature": 0.6, "top_k": 4}])
def test_draws_and_their_stated_likelihood_follow_the_definition(tmp_path, monkeypatch, listed, sharpening):
    list_only(monkeypatch, listed)
    world = World(tmp_path, size=5)
    sampler, law = world.sampler(**sharpening), world.law(listed, **sharpening)
    assert np.abs(law - np.einsum("a,b,c", *world.rows(**sharpening))).sum() > 0.1
    assert world.stated_law(sampler, **sharpening) == pytest.approx(law, abs=1e-8)
    assert_drawn_from(law, decode(world.denoiser, "left", 1, sampler=sampler, samples=30_000, seed=1).tokens)


def test_a_large_vocabulary_goes_through_the_lump(tmp_path):
    world = World(tmp_path, slots=2, size=300, spread=0.3)
    stated = world.stated_law(world.sampler())
    # At this size the scaling stops early.
    assert np.abs(stated - world.law()).sum() < 1e-3
    assert np.allclose([stated.sum(axis=1), stated.sum(axis=0)], world.rows(), rtol=1e-9, atol=0)


def test_exact_counts_help_a_chain_with_more_symbols_than_are_listed(tmp_path, monkeypatch):
    list_only(monkeypatch, 8)
    symbols, rng = "abcdefghijkl", np.random.default_rng(0)
    moves = rng.dirichlet(np.full(12, 2.0), 12)
    chain = ul.Oracle(ul.targets.markov_chain(np.full(12, 1 / 12), moves, symbols=symbols), 2)
    times = {symbols[a] + symbols[b]: 1e15 * moves[a, b] for a, b in np.ndindex(12, 12)}
    exact, one_step = ul.count_pairs(chain, times, tmp_path / "pairs.npz"), ul.load_decoder("left", 1)
    assert ul.law(chain, one_step, sampler=ul.Sampler(couple=exact)).kl < 0.75 * ul.law(chain, one_step).kl


@pytest.mark.parametrize("listed", [256, 2])
@pytest.mark.parametrize("seed", range(6))
def test_greedy_takes_the_likeliest_string(tmp_path, monkeypatch, listed, seed):
    list_only(monkeypatch, listed)
    world = World(tmp_path, slots=5, size=5, seed=seed, spread=0.4)
    law = world.law(listed)
    tokens = decode(world.denoiser, "left", 1, sampler=world.sampler(name="greedy"), samples=2).tokens
    assert tokens.tolist() == [list(np.unravel_index(law.argmax(), law.shape))] * 2


def test_a_text_couples_slots_two_apart_by_their_own_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(samplers, "FOR_SYMBOLS", FOR_TEXT._replace(strength=1.5, discount=0.0, canvas_weight=0.0))
    world = World(tmp_path, slots=6)
    world.path.write_text("".join(f"{a} 0 {b}\n" for a, b in world.pairs))
    canvas, rows = np.array([[4, 1, 4, 1, 1, 4]]), world.rows()
    law = scaled(world.lift(True), rows[0], rows[2])[:, :, None] * rows[5]
    tokens = decode(world.denoiser, "left", 1, sampler=world.sampler(), canvas=canvas, samples=20_000).tokens
    assert_drawn_from(law, tokens[:, [0, 2, 5]])
    sampler, first = coupled(world.sampler(), world.denoiser), np.zeros(20, int)
    gains = chains.log_gains(world.denoiser(canvas), canvas, canvas == 4, sampler, tokens[:20], first)
    a, b, c = tokens[:20, [0, 2, 5]].T
    assert np.allclose(rows[0, a] * rows[2, b] * rows[5, c] * np.exp(gains.sum(axis=1)), law[a, b, c])


def test_only_the_neighbours_of_one_step_are_coupled(tmp_path):
    world = World(tmp_path, slots=4, size=3)
    rows, law = world.rows(), world.law()
    canvas = np.array([[3, 3, 0, 3]])
    tokens = decode(world.denoiser, "left", 1, sampler=world.sampler(), canvas=canvas, samples=20_000).tokens
    assert_drawn_from(law.sum(axis=(2, 3))[:, :, None] * rows[3], tokens[:, [0, 1, 3]])
    one_by_one = [
        decode(world.denoiser, "ar", sampler=one, samples=50).tokens for one in (world.sampler(), "categorical")
    ]
    assert (one_by_one[0] == one_by_one[1]).all()


@pytest.mark.parametrize("size", [3, 257])
def test_marginals_are_exact_where_the_scaling_is_slow(size):
    rng = np.random.default_rng(0)
    left, right = rng.dirichlet(np.full(size, 0.05), (2, 12))
    left[0], right[1], right[2, 1:] = np.eye(size)[0], np.eye(size)[1], 1e-40
    left[3:6, 0] = right[5:8, 1] = 0
    left, right = (rows / rows.sum(axis=1, keepdims=True) for rows in (left, right))
    moves = np.where(np.eye(size), 1.0, 10.0 ** -rng.uniform(0, 30, (12, size, size)))
    turn_into_moves(moves, left, right)
    assert (moves >= 0).all()
    assert np.allclose(moves.sum(axis=2)[left > 0], 1, rtol=1e-9)
    assert np.allclose(np.einsum("pa,pab->pb", left, moves), right, rtol=1e-9, atol=1e-15)
    assert not moves.transpose(0, 2, 1)[right == 0].any()


@pytest.mark.parametrize("name", ["categorical", "greedy"])
def test_logits_on_a_device_draw_as_a_table_does(tmp_path, monkeypatch, name):
    list_only(monkeypatch, 3)
    monkeypatch.setattr("unmasklab.core.functions.LARGEST_TABLE", 0)
    world = World(tmp_path, slots=2, size=7)
    law, sampler = world.law(3, temperature=1.5), world.sampler(name=name, temperature=1.5)
    with fake_device("mps"):
        logits = torch.tensor(world.logits, dtype=torch.float32).to("mps")
        denoiser = ul.as_denoiser(lambda canvas: logits.expand(len(canvas), -1, -1), mask_id=7, vocab_size=8)
        tokens = decode(denoiser, "left", 1, sampler=sampler, canvas=world.blank, samples=4_000).tokens
    if name == "greedy":
        assert (tokens == np.unravel_index(law.argmax(), law.shape)).all()
    else:
        assert_drawn_from(law, tokens)


@pytest.mark.parametrize("has_file", [True, False])
def test_a_text_is_coupled_by_kneser_ney_over_the_file_and_its_own_canvas(tmp_path, monkeypatch, has_file):
    monkeypatch.setattr(samplers, "FOR_SYMBOLS", FOR_TEXT)
    world = World(tmp_path, slots=8, size=6, spread=0.3)
    sampler = world.sampler() if has_file else ul.Sampler(couple="context,strength=0.6")
    canvases = np.array([[0, 1, 0, 1, 5, 2, 6, 6], [2, 2, 3, 4, 0, 5, 6, 6]])
    tokens = decode(world.denoiser, "left", 1, sampler=sampler, canvas=canvases.repeat(8_000, axis=0)).tokens
    for canvas, drawn in zip(canvases, np.split(tokens[:, 6:], 2), strict=True):
        counts = world.counts() * has_file
        np.add.at(counts, (canvas[:5], canvas[1:6]), FOR_TEXT.canvas_weight)
        seen = counts > 0
        continuation = seen.sum(axis=0).clip(min=1) / seen.sum()
        spare = FOR_TEXT.discount * seen.sum(axis=1, keepdims=True).clip(min=1)
        after = (counts - FOR_TEXT.discount).clip(min=0) + spare * continuation
        assert_drawn_from(scaled((after / continuation) ** FOR_TEXT.strength, *world.rows()[6:]), drawn)
