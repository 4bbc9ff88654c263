"""`TokenGuard` as a caller's own loop meets it."""

import random
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import ROOT
from fake_devices import fake_device
from guard_support import answer, blank, guard_of, ids_of, noise, tokenizer, written
from guard_validity import is_valid
from support import skip_without_model
from tiny_models import bert_tokenizer, sentencepiece

import unmasklab as ul


def test_choices_may_be_thousands_of_plain_labels():
    rng = random.Random(0)
    labels = ["".join(rng.choices("ab .(*|\\é", k=rng.randint(3, 14))) for _ in range(5000)]
    guard = guard_of(choices=labels)
    assert set(written(guard)) <= set(labels)
    assert [answer(guard, label) for label in labels[::500]] == labels[::500]


def test_added_tokens_can_be_written_but_special_ones_cannot():
    own = bert_tokenizer()
    own.add_tokens(["<tool_call>", "</tool_call>"])
    guard = ul.TokenGuard(own, regex="<tool_call>.2</tool_call>")
    for middle, stays in ("1", True), ("[PAD]", False):
        ids = torch.tensor([own.convert_tokens_to_ids(["<tool_call>", middle, "2", "</tool_call>"])])
        drawn = guard.draw(30.0 * torch.nn.functional.one_hot(ids, len(own)), blank(4))
        assert (drawn == ids).tolist() == [[True, stays, True, True]]


def test_a_grammar_may_be_one_line_of_text():
    assert set(written(guard_of(grammar='start : "a" | "b"'))) <= {"a", "b"}


def test_a_member_that_the_tokenizer_cannot_spell_gets_a_notice():
    with pytest.warns(ul.ConstraintNotice, match="cannot spell '🦜'"):
        ul.TokenGuard(sentencepiece(byte_fallback=False), mask_id=0, end_ids=[], choices=["x", "🦜"])


@pytest.mark.parametrize("name", ["cuda", "mps"])
@pytest.mark.parametrize("temperature", [0, 1])
def test_tensors_stay_on_their_device(name, temperature):
    guard, logits = guard_of(json_schema=list[int]), noise(8).half()
    with fake_device(name):
        drawn = guard.draw(logits.to(name), blank(8).to(name), temperature)
        assert drawn.device.type == name
        text = guard.text(drawn[0])
    assert text.strip().startswith("[")
    assert temperature or text == guard.text(guard.draw(logits, blank(8))[0])


def test_the_arguments_stay_as_they_were():
    logits, ids = noise(6).requires_grad_(), blank(6).int()
    drawn = guard_of(regex="[0-9]+").draw(logits, ids, temperature=0.7)
    assert (drawn.dtype, torch.equal(logits, noise(6)), torch.equal(ids, blank(6).int())) == (torch.int32, True, True)


def test_a_row_does_not_depend_on_its_batch_or_on_other_threads():
    guard, logits = guard_of(json_schema=dict[str, list[int]]), noise(16, rows=6)
    with ThreadPoolExecutor(3) as pool:
        alone = torch.cat(list(pool.map(lambda row: guard.draw(row[None], blank(16)), logits)))
    assert torch.equal(alone, guard.draw(logits, blank(16, rows=6)))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda guard: guard.draw(noise(2), blank(2)), "takes 3 tokens"),
        (lambda guard: guard.draw(noise(4), ids_of("12x")), "completes the canvas in row 0"),
        (lambda guard: guard.draw(noise(5), blank(4)), "cut both to the span"),
        (lambda guard: guard.draw(noise(4)[:, :, :50], blank(4)), "the model's own tokenizer"),
        (lambda guard: guard.draw(noise(4).numpy(), blank(4)), "torch tensors"),
        (lambda guard: guard.draw(noise(4) * torch.nan, blank(4)), "NaN"),
        (lambda guard: guard.draw(noise(4), blank(4), temperature=-1), "temperature"),
        (lambda _: ul.TokenGuard(tokenizer()), "needs a constraint"),
        (lambda _: ul.TokenGuard("gpt2", regex="a"), "Hugging Face tokenizer"),
        (lambda _: ul.TokenGuard(tokenizer(), choices="yes"), "list of one or more strings"),
        (lambda _: ul.TokenGuard(sentencepiece(byte_fallback=True), regex="a"), "mask_id"),
    ],
)
def test_bad_input_is_refused_with_its_cause(attempt, message):
    with pytest.raises(ul.InputError, match=message):
        attempt(guard_of(regex="[0-9]{3}"))


def test_the_example_loop_prints_a_list_of_integers(capsys):
    skip_without_model("answerdotai/ModernBERT-base")
    runpy.run_path(str(ROOT / "examples/guard_my_loop.py"))
    assert is_valid(capsys.readouterr().out, json_schema={"type": "array", "items": {"type": "integer"}})
