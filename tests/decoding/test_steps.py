"""Stepping by hand, counted passes, tokens taken back, and plug-ins that cannot spoil a result."""

import numpy as np
import pytest
import torch
from reference import EOS, MASK, PAD, SOS, A, B, Enumeration, Fixed, FixedPrediction, coins
from scipy.special import rel_entr
from scipy.stats import chisquare
from support import decode, oracle_of

import unmasklab as ul
from unmasklab.cli.trace import trace
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.sampling import mix, nucleus
from unmasklab.metrics.blame import assign_blame


def decoder_of(choose, steps=None, begin=None, remasks=False):
    class Custom(ul.Decoder):
        takes_steps = steps is not None
        takes_back = remasks

        def start(self, view):
            return begin and begin(view)

        def step(self, view):
            return choose(view)

    return Custom(steps=steps)


@pytest.mark.parametrize("spec", ["uniform", "llada:block=4", "eb:gamma=1,ties=random"])
def test_stepping_by_hand_is_decoding_and_a_state_can_branch(spec):
    oracle, decoder = oracle_of("L4", 10), ul.load_decoder(spec, 5)
    state = ul.start(oracle, decoder, samples=30, seed=4)
    assert (state.tokens == oracle.blank).all()
    while not state.done:
        before, state, again = state.tokens, ul.step(previous := state), ul.step(previous)
        assert (previous.tokens == before).all()
        assert (state.tokens == again.tokens).all()
    whole = ul.decode(oracle, decoder, samples=30, seed=4)
    for name in ("tokens", "reveal_step", "dead_end", "nfe", "rounds"):
        np.testing.assert_array_equal(getattr(ul.step(state).run, name), getattr(whole, name))


def test_a_pass_that_reveals_nothing_counts():
    def every_second(view):
        return ul.Step(reveal=view.best(view.prediction.entropy(), 1 - view.step % 2))

    denoiser = coins(*[0.5] * 4)
    run = ul.decode(denoiser, decoder_of(every_second, 8), samples=3)
    assert (run.nfe.tolist(), run.rounds.tolist(), len(denoiser.calls)) == ([8] * 3, [8] * 3, 8)


def test_further_calls_count_canvases_and_rounds_and_stop_no_sample():
    def look_ahead(view):
        impossible = np.tile([SOS, B, MASK, MASK], (3, 1))
        assert view.predict(impossible, [0, 0, 2]).dead_end().all()
        return ul.Step(reveal=view.masked)

    run = ul.decode(oracle_of("L3", 2), decoder_of(look_ahead), samples=3)
    assert (run.nfe.tolist(), run.rounds.tolist(), run.dead_end.any()) == ([3, 1, 2], [2, 1, 2], False)


def test_a_time_is_used_or_refused():
    def late(view):
        return ul.Step(reveal=view.best(view.prediction.entropy()), t=np.array([0.25]))

    def early(view):
        view.t = np.array([0.25])
        return late(view)

    with pytest.raises(ul.InputError, match=r"set view\.t"):
        ul.decode(coins(0.5), decoder_of(late))
    ul.decode(denoiser := coins(0.5), decoder_of(early))
    assert denoiser.calls[0][1] == 0.25


@pytest.mark.parametrize("guard", [False, True])
def test_what_a_plug_in_does_to_its_arrays_changes_nothing(guard):
    def vandal(view):
        reveal = view.best(-np.arange(8))
        table = view.prediction.probabilities()
        table **= 2
        table.sort()
        for array in (view.canvas, view.masked, view.open, view.span, view.masked_at_start, view.samples):
            array[:] = 0
        view.prediction.dead_end() is None or view.prediction.dead_end().fill(True)
        return ul.Step(reveal=reveal)

    oracle = oracle_of("L4", 6)
    assert ul.split_error(oracle, decoder_of(vandal), guard=guard).sampling_error == 0
    run = ul.decode(oracle, decoder_of(vandal), samples=3000, guard=guard)
    Enumeration(oracle.grammar, 6).assert_drawn_from(run.tokens)


@pytest.mark.parametrize("vocab", [3, 5000])
@pytest.mark.parametrize("spec", ["uniform", "llada", "speculative"])
def test_mask_is_never_drawn(spec, vocab):
    class Leaky(ul.Denoiser):
        mask_id, vocab_size, blank = 2, vocab, np.array([2])

        def __call__(self, canvas, t):
            canvas[:] = 0
            return FixedPrediction(np.tile(np.pad([0.1, 0.3, 0.6], (0, vocab - 3)), (len(canvas), 1, 1)), 2)

    assert chisquare(np.bincount(decode(Leaky(), spec, 1, samples=400).tokens[:, 0]), [100, 300]).pvalue > 1e-3
    assert decode(Leaky(), spec, 1, sampler="greedy").tokens.tolist() == [[1]]


def scripted(*canvases):
    """Makes the canvas each of these in turn."""

    def choose(view):
        wanted = np.tile(canvases[view.step - 1], (len(view.canvas), 1))
        return ul.Step(reveal=wanted != MASK, tokens=wanted, remask=wanted == MASK)

    return decoder_of(choose, len(canvases), remasks=True)


def test_the_history_and_the_blame_follow_tokens_that_are_taken_back():
    history = [
        [SOS, B, MASK, MASK, MASK, MASK],
        [SOS, MASK, MASK, B, MASK, MASK],
        [SOS, A, A, B, B, MASK],
        [SOS, A, B, B, B, MASK],
        [SOS, A, B, B, B, EOS],
    ]
    oracle = oracle_of("L3", 4)
    run = ul.decode(oracle, scripted(*history))
    assert [run.canvas_after(step)[0].tolist() for step in range(6)] == [oracle.blank.tolist(), *history]
    assert (run.reveal_step.tolist(), run.nfe[0], run.dead_end[0]) == ([[0, 3, 4, 2, 3, 5]], 0, False)
    blame = assign_blame(oracle, run)
    assert (blame.fatal_step.tolist(), np.flatnonzero(blame.impossible).tolist()) == ([4], [2])
    lines = list(trace(oracle, run))
    assert lines[1:4] == ["step    1  b····", "step    2  ··b··", " took back x    "]
    assert "  killed    ^   " in lines


def test_given_slots_are_never_taken_back():
    decoder = scripted([MASK] * 4, [B] * 4)
    assert ul.decode(oracle_of("L3", 2), decoder, canvas=[SOS, A, MASK, MASK]).tokens.tolist() == [[SOS, A, B, B]]


@pytest.mark.parametrize("first_remask", [1, 3])
def test_a_decoder_that_takes_back_goes_on_past_a_dead_end_with_uniform_rows(first_remask):
    seen = []

    def choose(view):
        seen.append(view.prediction.probabilities())
        reveal = view.best(-np.arange(6), 3) if view.step < 3 else view.masked & (view.step > 3)
        return ul.Step(
            reveal=reveal & (view.step != 2), remask=view.open & (view.step == 3) if view.step >= first_remask else None
        )

    run = ul.decode(oracle_of("L3", 4), decoder_of(choose, 4, remasks=True), samples=200, seed=1)
    assert not run.dead_end.any()
    assert (run.reveal_step[:, 1:] == 4).all()
    assert (run.nfe == 4).all()
    dead = ~np.isfinite(oracle_of("L3", 4).log_count(run.canvas_after(2)))
    assert dead.any()
    np.testing.assert_allclose(seen[-2][dead] - ([0.2] * 5 + [0]), 0)


def test_endless_remasking_stops_at_the_cap():
    run = ul.decode(
        coins(0.5, 0.5), decoder_of(lambda view: ul.Step(reveal=view.best(0.0), remask=~view.masked), remasks=True)
    )
    assert (run.steps_run[0], (run.tokens != 2).all()) == (8 * 2 + 1, True)


def test_a_guard_drops_tokens_that_it_cannot_complete_and_keeps_the_others():
    written = np.array([[SOS, B, B, A, A, EOS], [SOS, A, A, B, B, EOS]] * 20)
    decoder = decoder_of(lambda view: ul.Step(reveal=view.masked, tokens=written))
    run = ul.decode(oracle_of("L3", 4), decoder, samples=40, guard=True)
    assert (run.tokens[1::2] == written[1]).all()
    assert set(map(tuple, run.tokens[::2])) == {(SOS, A, B, EOS, PAD, PAD), (SOS, A, A, B, B, EOS)}
    assert run.nfe.tolist() == [1, 0] * 20


def test_state_may_hold_predictions_and_arrays_that_follow_their_rows():
    oracle = oracle_of("L4", 8)

    def choose(view):
        if view.step > 1:
            expected = rel_entr(oracle.marginals(view.canvas), oracle.marginals(view.state["canvas"])).sum(axis=2)
            np.testing.assert_allclose(view.prediction.kl_from(view.state["earlier"]), expected, atol=1e-12)
        view.state.update(earlier=view.prediction, canvas=view.canvas)
        return ul.Step(reveal=view.best(view.prediction.entropy()) | (view.prediction.entropy() < 1e-9))

    assert len(set(ul.decode(oracle, decoder_of(choose, begin=lambda view: {}), samples=40).nfe)) > 1


def test_logits_and_tables_give_the_same_summaries():
    rng = np.random.default_rng(0)
    masks = rng.random((2, 30, 7)) < 0.6
    logits = rng.normal(size=(2, 30, 7, 9)).round(1).astype(np.float32)
    logits[..., 8] = -np.inf
    tensors = torch.from_numpy(logits)
    now, earlier = (
        LogitsPrediction(one[masked], masked, 8, lambda one=one, masked=masked: one[~masked])
        for one, masked in zip(tensors, masks, strict=True)
    )
    table, earlier_table = (FixedPrediction(one.double().softmax(dim=2).numpy(), 8) for one in tensors)
    both, rows, keys = masks.all(axis=0), np.array([4, 4, 1]), mix(np.array([1]), np.arange(210).reshape(30, 7))
    np.testing.assert_allclose(now.kl_from(earlier)[both], table.kl_from(earlier_table)[both], atol=1e-5)
    revealed = now.take(rows).at_revealed().entropy()
    np.testing.assert_allclose(revealed, table.take(rows).entropy() * ~masks[0][rows], atol=1e-5)
    for sampler in (ul.Sampler(name="greedy"), ul.Sampler(temperature=0.7, top_p=0.8)):
        ours, theirs = (one.best_by_noise(masks[0], sampler, keys, 2)[0] for one in (now, table))
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("xp", [np, torch])
def test_top_p_has_one_tie_rule(xp):
    rows = xp.asarray([[0.25, 0.25 + 1e-13, 0.25, 0.25], [0.1, 0.3, 0.3, 0.3]], dtype=xp.float64)
    assert nucleus(rows, 0.5, xp).tolist() == [[True, True, False, False], [False, True, True, False]]


def test_noise_gives_the_rows_law_whatever_the_batch():
    def by_noise(view):
        tokens = view.canvas
        tokens[view.masked] = view.prediction.best_by_noise(view.masked, view.sampler, view.noise())[0][:, 0]
        return ul.Step(reveal=view.masked, tokens=tokens)

    denoiser = Fixed([[0.2, 0.5, 0.3]] * 2)
    many, few = (ul.decode(denoiser, decoder_of(by_noise), samples=n).tokens for n in (20_000, 9))
    assert (many[:9] == few).all()
    expected = 20_000 * np.outer(*[[0.2, 0.5, 0.3]] * 2).ravel()
    assert chisquare(np.bincount(many @ [3, 1]), expected).pvalue > 1e-3


@pytest.mark.filterwarnings("error")
def test_a_time_that_comes_too_late_is_refused_only_where_the_denoiser_reads_it():
    def late(view):
        entropy, view.t = view.prediction.entropy(), 0.5
        return ul.Step(reveal=view.best(entropy))

    class Late(ul.UniformStateDecoder):
        def step(self, view):
            return late(view)

    oracle = oracle_of("L3", 2)
    flat = ul.as_denoiser(lambda canvas: np.zeros((*canvas.shape, 6)), MASK, 6, oracle.blank)
    for ignores_time in (oracle, oracle.imperfect(slip=0.1), flat):
        assert ul.decode(ignores_time, decoder_of(late)).nfe == 3
    assert ul.decode(oracle.uniform_state(timeless=True), Late(steps=2), process="uniform").nfe == 2
    for use in (ul.decode, ul.law):
        with pytest.raises(ul.InputError, match=r"Late read view.prediction .* did not get that time"):
            use(oracle, Late(steps=2), process="uniform")


@pytest.mark.parametrize("undo", [{"remask": np.ones((1, 4), bool)}, {"tokens": np.full((1, 4), A)}], ids=str)
@pytest.mark.parametrize("use", [ul.decode, ul.law])
def test_taking_back_must_be_declared(use, undo):
    def choose(view):
        if view.step == 1:
            return ul.Step(reveal=view.best(np.arange(4) == 2))
        return ul.Step(reveal=view.open, **undo)

    with pytest.raises(ul.InputError, match="set `takes_back = True`"):
        use(oracle_of("L3", 2), decoder_of(choose))


@pytest.mark.parametrize("name", ["categorical", "greedy"])
def test_a_sampler_stands_for_its_three_arguments(name):
    parts, options = (oracle_of("L2", 5), ul.decoders.Halton(steps=2)), {"temperature": 0.6, "top_p": 0.8}
    sampler = ul.Sampler(name=name, **options)
    whole, apart = (ul.decode(*parts, samples=50, **way) for way in ({"sampler": sampler}, {"sampler": name} | options))
    assert (whole.tokens == apart.tokens).all()
    assert ul.law(*parts, sampler=sampler) == ul.law(*parts, sampler=name, **options)
    with pytest.raises(ul.InputError, match="its own temperature"):
        ul.start(*parts, sampler=sampler, temperature=2)


def test_a_denoiser_must_be_a_subclass():
    class Lookalike:
        mask_id, vocab_size, blank = 2, 3, np.array([2])
        __call__ = coins(0.5)

    with pytest.raises(ul.InputError, match="subclass of Denoiser"):
        decode(Lookalike(), "ar")


def test_an_oracle_with_a_pass_of_its_own_is_not_exact():
    class Blurry(ul.Oracle):
        def __call__(self, canvas, t=None):
            return FixedPrediction(0.5 * self.marginals(canvas) + 0.1 * (np.arange(6) != MASK), MASK)

    seen = []
    decoder = decoder_of(lambda view: seen.append(view.exact) or ul.Step(reveal=view.masked))
    exact, blurry = oracle_of("L3", 2), Blurry(ul.load_grammar("L3"), 2)
    valid = [exact.is_valid(ul.decode(one, decoder, samples=2000).tokens).mean() for one in (exact, blurry)]
    assert (seen, valid) == ([True, False], pytest.approx([1, 0.6**3], abs=0.03))


def test_a_users_guard_restricts_the_draws_and_each_state_has_its_memory():
    class Alternating(ul.Guard):
        """Bans token 0 in the first pass, token 1 in the second, and so on."""

        def __init__(self, passes=0):
            self.passes = passes

        def copy(self):
            return Alternating(self.passes)

        def restrict(self, prediction, canvas, samples):
            self.passes += 1
            return prediction.restricted_to(np.arange(3) == self.passes % 2)

    guard = Alternating()
    state = ul.step(ul.start(coins(0.5, 0.5, 1), ul.load_decoder("ar"), guard=guard))
    assert [ul.step(state).tokens.tolist() for _ in range(2)] == [[[1, 0, 2]]] * 2
    assert ul.decode(coins(0, 0, 1, 1), ul.load_decoder("ar"), guard=guard).tokens.tolist() == [[1, 0, 1, 0]]
    assert guard.passes == 0
