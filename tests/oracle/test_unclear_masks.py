"""`_` and `?` where the target has them as symbols."""

from math import log

import numpy as np
import pytest

import unmasklab as ul
from unmasklab.oracle.prompts import standard_prompts, starting_canvases
from unmasklab.targets.vocabulary import MASK

CODE = ul.Oracle(ul.targets.strings({"abb": 1, "acc": 1, "a__": 1, "b_?": 1}), 3)
WORDS = ul.Oracle(ul.targets.strings({"a _": 1, "a __": 1, "a b": 1}, by="words"), 2)


@pytest.mark.parametrize(
    ("oracle", "text"), [(CODE, "a__"), (CODE, "a__<EOS>"), (CODE, "b??"), (WORDS, "a _"), (WORDS, "a __")]
)
def test_a_prompt_that_can_be_read_in_two_ways_is_refused_everywhere(oracle, text, tmp_path):
    (tmp_path / "prompts.txt").write_text(f"a <MASK>\n{text}\n")
    for prompts in (text, f"canvas:{text}", [text], tmp_path / "prompts.txt"):
        with pytest.raises(ul.InputError, match="write <MASK> for each mask"):
            ul.measure(oracle, "ar", prompts=prompts, samples=2)
    with pytest.raises(ul.InputError, match="write <MASK> for each mask"):
        oracle.likeliest([text])


def test_beside_a_spelt_mask_an_underscore_is_the_symbol():
    masked, literal = (ul.measure(CODE, "uniform", steps=1, prompts=text) for text in ("a<MASK><MASK>", "a_<MASK>"))
    assert (masked["sampling_error"], literal["sampling_error"]) == pytest.approx((log(3), 0))


def test_beside_an_underscore_that_masks_a_question_mark_is_the_symbol():
    vocabulary = ul.targets.strings({"ab?": 1}).vocabulary
    assert vocabulary.parse("a_?", 3)[2:4].tolist() == [MASK, vocabulary.ids["?"]]


@pytest.mark.parametrize("oracle", [CODE, WORDS, ul.Oracle(ul.targets.strings({"a?": 1, "??": 1}), 2)])
def test_a_prompts_name_in_a_table_reads_back_as_that_prompt(oracle):
    drawn, rng = oracle.sample(30), np.random.default_rng(0)
    hidden = (rng.random(drawn.shape) < 0.3) & (np.arange(drawn.shape[1]) > 0)
    for canvas in np.where(hidden, MASK, drawn):
        name = standard_prompts(oracle, oracle.grammar.vocabulary.as_prompt(canvas))
        assert (starting_canvases(oracle, name, 1, 0) == canvas).all()


def test_no_symbol_is_drawn_as_a_mask():
    vocabulary = ul.targets.strings({"a·": 1}).vocabulary
    assert len(set(vocabulary.marks(np.array([vocabulary.ids["·"], MASK])))) == 2
