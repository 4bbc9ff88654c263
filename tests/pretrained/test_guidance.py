"""Guidance, against its formula on two plain passes of the network."""

import numpy as np
import pytest
from support import decode

import unmasklab as ul

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from tiny_models import save_masked_lm  # noqa: E402

from unmasklab.pretrained.guidance import guided  # noqa: E402

STRENGTH = 1.5


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ul.load_model(save_masked_lm(tmp_path_factory.mktemp("tiny")), device="cpu")


@pytest.fixture
def rows(model):
    return [[20, 31, 42, 53, *[model.mask_id] * 8], [64, 25, *[model.mask_id] * 8, 77], [model.mask_id] * 8]


def by_formula(model, row):
    """As a function of one row's canvases."""
    given = torch.tensor(row) != model.mask_id

    @torch.no_grad()
    def logits(canvas):
        ids = torch.tensor(canvas)
        own, twin = (model.network(one).logits for one in (ids, ids.masked_fill(given, model.mask_id)))
        combined = twin + (1 + STRENGTH) * (own - twin)
        combined[:, :, model.codec.size :] = -torch.inf
        return combined

    return ul.as_denoiser(logits, model.mask_id, model.vocab_size)


@pytest.mark.parametrize(
    "spec", ["llada", "entropy:block=4", "klass:theta=0.1,block=4", "edit:theta=0.3,overwrite=0.2"]
)
def test_each_row_of_a_batch_follows_the_formula_at_twice_the_canvases(model, rows, spec):
    padded = [[model.codec.tokenizer.pad_token_id] * (12 - len(row)) + row for row in rows]
    run = decode(guided(model, STRENGTH), spec, 4, canvas=padded, sampler="greedy")
    for number, row in enumerate(rows):
        alone = decode(by_formula(model, row), spec, 4, canvas=row, sampler="greedy")
        assert run.tokens[number, -len(row) :].tolist() == alone.tokens[0].tolist()
        assert (run.nfe[number], run.rounds[number]) == (2 * alone.nfe[0], alone.rounds[0])
    assert (run.tokens != decode(model, spec, 4, canvas=padded, sampler="greedy").tokens).any()


@pytest.mark.parametrize("cache", [None, "prefix", "dual"])
def test_a_block_opens_with_the_formulas_rows_under_any_cache(model, rows, cache):
    canvas = np.array(rows[:1])
    masked = canvas == model.mask_id
    call = guided(model, STRENGTH).cached(cache).open_block(canvas, masked & (np.arange(12) < 8), ~masked)
    expected = by_formula(model, rows[0])(canvas).probabilities()[masked]
    assert call(canvas, np.array([0])).probabilities()[masked] == pytest.approx(expected, abs=1e-4)


def test_guidance_leaves_the_model_as_it_is_and_has_its_own_fingerprint(model):
    assert guided(model, 0) is guided(model, None) is model
    assert len({guided(model, strength).fingerprint() for strength in (0, 1, 2)}) == 3


@pytest.mark.parametrize("strength", [-1, float("nan"), "strong"])
def test_a_strength_that_is_no_positive_number_is_refused(model, strength):
    with pytest.raises(ul.InputError, match="guidance is"):
        guided(model, strength)


@pytest.mark.parametrize("options", [{}, {"regex": "(ab|c){3,9}"}, {"regex": "(ab|c){3,9}", "guard_when": "always"}])
def test_generate_counts_each_canvas_that_the_network_reads(model, options):
    read = []
    with model.network.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(len(ids[0]))):
        made = ul.generate(
            guided(model, STRENGTH), "the cat", ul.load_decoder("llada", 4), max_new_tokens=16, **options
        )
    assert made.nfe == sum(read)
