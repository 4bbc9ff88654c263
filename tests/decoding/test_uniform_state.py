"""Uniform-state diffusion, against lists of all strings and against DiffusionGemma's own code."""

from itertools import product

import numpy as np
import pytest
from reference import MASK, SOS, all_strings, encode
from scipy.special import logsumexp, softmax
from scipy.stats import chisquare
from support import decode, oracle_of

import unmasklab as ul
from unmasklab.cli.trace import trace
from unmasklab.decoding.processes import UniformProcess
from unmasklab.oracle.dense.engine import DenseEngine
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import HiddenMarkov, NGram, WeightedContextFree

MIDPOINTS = np.arange(1, 32, 2) / 32


def weighted(definition, length):
    vocabulary = Vocabulary.of("".join(chr(0x100 + number) for number in range(definition.symbols)))
    return ul.Oracle(Grammar(name="test", vocabulary=vocabulary, definition=definition), length)


def chain(symbols, length):
    return weighted(NGram(table=np.random.default_rng(0).random((symbols + 1, symbols)) ** 4, end=None), length)


def hidden_markov(length):
    first, moves, emits, stops = (np.random.default_rng(1).random(shape) for shape in [3, (3, 3), (3, 3), 3])
    return weighted(HiddenMarkov(initial=first, transitions=moves, emissions=emits, end=stops), length)


TARGETS = {
    "regular": lambda: oracle_of("L1", 5),
    "by length": lambda: oracle_of("L1", 5, "lengths"),
    "context-free": lambda: oracle_of("L4", 4),
    "one symbol": lambda: oracle_of("regex:(aa)+", 4),
    "chain": lambda: chain(3, 4),
    "dense chain": lambda: chain(40, 2),
    "hidden Markov": lambda: hidden_markov(4),
    "weighted rules": lambda: weighted(WeightedContextFree("S", {"S": [((0, "S", 1), 0.3), ((2,), 0.5)]}), 5),
}


class Listed:
    """The posterior by Bayes' rule over every string, in logarithms."""

    def __init__(self, oracle, strings=None):
        strings = strings or all_strings(oracle.grammar.vocabulary.ids, oracle.length)
        canvases = np.array([encode(oracle.grammar, text, oracle.length) for text in strings])
        self.canvases = canvases[oracle.is_valid(canvases)]
        self.log_p, self.ids = oracle.log_prob(self.canvases), np.delete(np.arange(oracle.vocab_size), MASK)

    def posterior(self, canvas, times, given):
        same = self.canvases == canvas
        hits, misses = (same & ~given).sum(axis=1), (~same & ~given).sum(axis=1)
        other = np.reshape(times, (-1, 1)) / len(self.ids)
        joint = self.log_p + hits * np.log(1 - other * (len(self.ids) - 1)) + misses * np.log(other)
        weights = softmax(np.where((same | ~given).all(axis=1), logsumexp(joint, axis=0), -np.inf))
        return np.einsum("n,nsv->sv", weights, self.canvases[:, :, None] == np.arange(len(self.ids) + 1))


def noised(oracle, rng, t, rows=3):
    clean = oracle.sample(rows, int(rng.integers(100)))
    noise = rng.choice(np.delete(np.arange(oracle.vocab_size), MASK), clean.shape)
    given = (rng.random(clean.shape) < 0.2) | (oracle.blank != MASK)
    return np.where((rng.random(clean.shape) < t) & ~given, noise, clean), given


@pytest.mark.parametrize("name", TARGETS)
def test_the_posterior_is_that_of_a_list_of_all_strings(name):
    oracle, rng = TARGETS[name](), np.random.default_rng(0)
    listed, denoiser = Listed(oracle), oracle.uniform_state()
    for t in (1e-6, 0.3, 1, None):
        canvases, given = noised(oracle, rng, 0.6)
        expected = [listed.posterior(one, t or MIDPOINTS, fixed) for one, fixed in zip(canvases, given, strict=True)]
        np.testing.assert_allclose(denoiser.posterior(canvases, t, given), expected, atol=1e-10)
    timeless = oracle.uniform_state(timeless=True).posterior(canvases, 0.1, given)
    np.testing.assert_allclose(timeless, expected, atol=1e-10)


@pytest.mark.parametrize("length", [128, 600])
def test_the_posterior_does_not_underflow_on_long_noisy_canvases(length):
    oracle, rng = oracle_of("L3", length), np.random.default_rng(0)
    listed = Listed(oracle, ["a" * n + "b" * n for n in range(1, length // 2 + 1)])
    canvases, given = noised(oracle, rng, 1, rows=1)[0], oracle.blank != MASK
    for t in (1e-200, 1e-4, 0.5, None):
        found = oracle.uniform_state().posterior(canvases, t)[0]
        np.testing.assert_allclose(found, listed.posterior(canvases[0], t or MIDPOINTS, given), atol=1e-8)


def test_a_dense_chain_does_not_underflow():
    oracle = chain(40, 300)
    assert isinstance(oracle(oracle.blank[None]).engine, DenseEngine)
    canvas, given = noised(oracle, np.random.default_rng(0), 1, rows=1)
    for t in (0, 1e-200, 0.5):
        np.testing.assert_allclose(oracle.uniform_state().posterior(canvas, t, given).sum(axis=2), 1)
    slipped = oracle.imperfect(slip=0.5).predict_given(canvas, np.ones(1), given).probabilities()
    np.testing.assert_allclose(oracle.uniform_state().posterior(canvas, 0.5, given), slipped, atol=1e-10)


@pytest.mark.parametrize("name", TARGETS)
def test_prompts_stay_and_many_steps_end_valid(name):
    oracle, rng = TARGETS[name](), np.random.default_rng(0)
    clean, given = noised(oracle, rng, 0, rows=40)
    given[0] = True
    for spec, least in (("ancestral", 0.8), ("renoise", 0.5)):
        steps = 32 if spec == "ancestral" else 8
        run = decode(oracle, spec, steps, canvas=np.where(given, clean, MASK), process="uniform")
        assert oracle.is_valid(run.tokens).mean() >= least
        assert run.nfe[0] == 0
        assert run.nfe.max() <= steps
        for canvas in map(run.canvas_after, (0, 3, steps)):
            assert (canvas[given] == clean[given]).all()
            assert (canvas != MASK).all()


def test_the_first_canvas_is_uniform_over_every_id_but_mask():
    first = decode(oracle_of("L1", 8), "ancestral", 2, samples=500, process="uniform").canvas_after(0)
    assert (first[:, 0] == SOS).all()
    assert chisquare(np.delete(np.bincount(first[:, 1:].ravel(), minlength=6), MASK)).pvalue > 0.01


#: From a prototype that lists all strings: `ancestral` in 4 and 16 steps, then `renoise` and its passes.
PROTOTYPE = {
    ("aNbN", 32): (0.721, 0.991, 1, 12),
    ("baN", 8): (0.463, 0.855, 0.60, 45),
    ("parentheses", 12): (0.414, 0.849, 0.57, 46),
}


@pytest.mark.parametrize(("name", "length"), PROTOTYPE)
def test_accuracies_are_the_prototypes(name, length):
    oracle, (*accuracies, passes) = oracle_of(name, length), PROTOTYPE[name, length]
    decoders = ("ancestral", 4, 1500), ("ancestral", 16, 1000), ("renoise", None, 200)
    for (spec, steps, samples), expected in zip(decoders, accuracies, strict=True):
        run = decode(oracle, spec, steps, samples=samples, process="uniform")
        noise = 4 * np.sqrt(expected * (1 - expected) / samples)
        assert oracle.is_valid(run.tokens).mean() == pytest.approx(expected, abs=noise + 0.005)
    assert run.nfe.mean() == pytest.approx(passes, abs=2)


def test_renoise_keeps_stops_and_returns_what_diffusion_gemmas_code_does():
    torch = pytest.importorskip("torch")
    gemma = pytest.importorskip("transformers.models.diffusion_gemma.generation_diffusion_gemma")
    usual = gemma.DiffusionGemmaGenerationConfig._get_default_generation_params()
    most, oracle, steps = usual["max_denoising_steps"], oracle_of("L2", 12), []
    cooling = gemma.LinearTemperatureScheduleLogitsProcessor(usual["t_min"], usual["t_max"], most)
    sampler = gemma.EntropyBoundSampler(usual["sampler_config"], 13, 6, most)

    class Watched(ul.decoders.Renoise):
        def step(self, view):
            steps.append((view.prediction.probabilities()[:, 1:], step := super().step(view)))
            return step

    for seed in range(6):
        steps.clear()
        run = ul.decode(oracle, Watched(), seed=seed, process="uniform")
        stopping = gemma.StableAndConfidentStoppingCriteria(usual["stability_threshold"], usual["confidence_threshold"])
        for left, (rows, step) in zip(range(most, 0, -1), steps, strict=False):
            logits = cooling(None, torch.tensor(rows).log(), left)
            stops = bool(stopping(logits.argmax(-1), logits)) or left == 1
            assert stops == (step is steps[-1][1])
            if not stops:
                sampler.accept_canvas(logits.argmax(-1), logits.argmax(-1), logits, left)
                assert step.reveal[:, 1:].tolist() == (~step.remask[:, 1:]).tolist()
                assert step.reveal[:, 1:].tolist() == sampler.accepted_token_mask.tolist()
                np.testing.assert_allclose(step.chances[:, 1:], logits.softmax(-1), atol=1e-12)
        assert run.tokens[:, 1:].tolist() == logits.argmax(-1).tolist()
        assert run.nfe[0] == len(steps)


def enumerated_ancestral(listed, steps, slots):
    """The law of the last canvas, from the whole matrix of moves between canvases."""
    canvases = np.array([(SOS, *tokens) for tokens in product(listed.ids, repeat=slots)])
    law, size, given = np.full(len(canvases), 1 / len(canvases)), len(listed.ids), np.arange(slots + 1) == 0
    for left in range(steps, 0, -1):
        now, then = 1 - left / steps, 1 - (left - 1) / steps
        moves = np.ones((len(canvases), len(canvases)))
        for row, canvas in enumerate(canvases):
            for slot, clean in list(enumerate(listed.posterior(canvas, 1 - now, given)[:, listed.ids]))[1:]:
                stays = now / then * (listed.ids == canvas[slot]) + (1 - now / then) / size
                by_clean = (then * np.eye(size) + (1 - then) / size) * stays
                new = clean @ (by_clean / by_clean.sum(axis=1, keepdims=True))
                moves[row] *= new[np.searchsorted(listed.ids, canvases[:, slot])]
        law = law @ moves
    return canvases, law


def test_the_law_of_ancestral_is_that_of_the_whole_matrix_of_moves():
    oracle = oracle_of("regex:ab|ba|b", 2)
    canvases, chances = enumerated_ancestral(Listed(oracle), 3, slots=3)
    valid = oracle.is_valid(canvases)
    expected = dict(zip(oracle.grammar.vocabulary.contents(canvases[valid]), chances[valid], strict=True))
    law = ul.law(oracle, ul.load_decoder("ancestral", 3), process="uniform")
    assert law.probabilities == pytest.approx(expected)
    assert law.tv == pytest.approx(1 - np.minimum(chances[valid], 1 / 3).sum())


class Redraw(ul.UniformStateDecoder):
    """Draws a random half of the slots anew, and all of them at last. It never tells the time."""

    def step(self, view):
        return ul.Step(reveal=view.coins(0.5) | (view.step == view.steps))


class KeepsAgreed(ul.UniformStateDecoder):
    def step(self, view):
        view.t = np.full(len(view.open), 0.5)
        return ul.Step(reveal=view.open, remask=(view.drawn != view.canvas) & (view.step < view.steps))


@pytest.mark.parametrize(
    ("decoder", "options"),
    [
        (ul.load_decoder("ancestral", 3), {"temperature": 0.6}),
        (ul.load_decoder("ancestral", 3), {"sampler": "greedy"}),
        (ul.load_decoder("renoise:sure=0.3", 4), {}),
        (Redraw(steps=2), {}),
        (KeepsAgreed(steps=2), {}),
    ],
    ids=["cool", "greedy", "renoise", "coins", "drawn"],
)
def test_the_law_is_what_sampling_gives(decoder, options):
    oracle = oracle_of("regex:aab|aba|ab|bb", 3)
    start = oracle.grammar.vocabulary.parse("a", 3)
    law = ul.law(oracle, decoder, prompts="a", process="uniform", **options)
    tokens = ul.decode(oracle, decoder, canvas=start, samples=4000, process="uniform", **options).tokens
    texts = oracle.grammar.vocabulary.contents(tokens[oracle.is_valid(tokens)])
    counts = [*map(texts.count, law.probabilities), 4000 - len(texts)]
    chances = np.array([*law.probabilities.values(), 1 - law.accuracy])
    assert chisquare(counts, 4000 * chances).pvalue > 0.001


@pytest.mark.parametrize(
    ("steps", "length", "prompts"), [(4, 128, None), (1024, 6, None), (8, 128, "span:5-5"), (1, 16, "span:2-9")]
)
def test_a_long_law_is_refused_before_any_step(steps, length, prompts):
    oracle, decoder = oracle_of("L1", length), ul.load_decoder("ancestral", steps)
    with pytest.raises(ul.InputError, match="exact law passes the limit"):
        ul.law(oracle, decoder, prompts=prompts, process="uniform", progress=pytest.fail)


def test_stepping_gives_the_run_of_decode():
    oracle, decoder = oracle_of("L2", 8), ul.load_decoder("renoise", 12)
    state = ul.start(oracle, decoder, samples=5, process="uniform")
    while not state.done:
        state = ul.step(state)
    assert (state.tokens == ul.decode(oracle, decoder, samples=5, process="uniform").tokens).all()


def test_a_large_run_keeps_the_history_of_its_first_samples_and_the_same_results(monkeypatch):
    oracle = oracle_of("L1", 8)
    whole = decode(oracle, "renoise", 12, samples=40, process="uniform")
    monkeypatch.setattr(UniformProcess, "most_taken_back", 500)
    run = decode(oracle, "renoise", 12, samples=40, process="uniform")
    assert len(run.taken_back) <= 500 < len(whole.taken_back)
    assert 0 < run.traced < 40
    assert (run.tokens == whole.tokens).all()
    assert (run.steps_run == whole.steps_run).all()
    for step in range(13):
        assert (run.traced_part().canvas_after(step) == whole.canvas_after(step)[: run.traced]).all()
    with pytest.raises(ul.InputError, match=f"only its first {run.traced} samples"):
        run.canvas_after(0)
    assert "Step 0 is noise" in next(trace(oracle, run))
    monkeypatch.setattr(UniformProcess, "most_taken_back", 5)
    assert "too many tokens" in next(trace(oracle, decode(oracle, "renoise", 12, samples=2, process="uniform")))


def test_a_prompt_without_a_completion_is_a_dead_end_and_not_noise():
    oracle = oracle_of("aNbN", 4)
    prompts = np.array([oracle.grammar.vocabulary.parse(text, 4) for text in ("ba", "aab")])
    run = decode(oracle, "ancestral", 4, canvas=prompts, process="uniform")
    assert (run.dead_end.tolist(), oracle.is_valid(run.tokens).tolist()) == ([True, False], [False, True])
    assert (run.tokens[0] == prompts[0]).all()
    assert (run.prompts == prompts).all()


class MaskedWithChances(ul.Decoder):
    def step(self, view):
        return ul.Step(reveal=view.masked, chances=view.prediction.probabilities())


def test_what_cannot_apply_is_refused():
    oracle, ancestral, masked = oracle_of("L1", 4), ul.load_decoder("ancestral", 4), ul.load_decoder("confidence", 4)
    attempts = {
        "decoder Ancestral is for the process uniform": lambda: ul.decode(oracle, ancestral),
        "decoder Confidence is for the process masked": lambda: ul.law(oracle, masked, process="uniform"),
        "decoder renoise is for": lambda: ul.load_decoder("renoise", process="masked"),
        "decoder Ancestral is for": lambda: ul.split_error(oracle, ancestral),
        "gives `chances`": lambda: ul.decode(oracle, MaskedWithChances()),
        "only a UniformStateDecoder": lambda: ul.law(oracle, MaskedWithChances()),
        "no guard": lambda: ul.decode(oracle, ancestral, process="uniform", guard=True),
        "exact oracle alone": lambda: ul.decode(oracle.imperfect(slip=0.1), ancestral, process="uniform"),
        "for the process uniform, not masked": lambda: ul.decode(oracle.uniform_state(), masked),
        "unknown process": lambda: ul.decode(oracle, ancestral, process="gaussian"),
        "leave `block` out": lambda: ul.load_decoder("ancestral:block=2", 4),
        "from 0 to 1": lambda: oracle.uniform_state().posterior(oracle.sample(1), 1.5),
    }
    for message, attempt in attempts.items():
        with pytest.raises(ul.InputError, match=message):
            attempt()
