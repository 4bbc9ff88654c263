"""What holds for every family of models. The reference is its network, called directly on one row at a time."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import torch
import transformers
from fake_devices import fake_device
from tiny_models import save_masked_lm, save_qwen, save_stand_in

import unmasklab as ul
from unmasklab.pretrained import loading, prompts
from unmasklab.pretrained.families import FAMILIES, MASKED_LM

TEXTS = ["the cat", "def add(a, b):\n    return", "the dog", "x"]


@dataclass(frozen=True)
class Case:
    """A family's published facts. `save(folder, name)` writes a checkpoint, and gives its network."""

    save: Callable
    ends: frozenset = frozenset({"<|endoftext|>", "<|im_end|>"})
    shifted: bool = False
    #: The slots that attend to each other, for the families that must be told.
    block: int | None = None
    caches: bool = True


def save_bert(folder, kind):
    return transformers.AutoModelForMaskedLM.from_pretrained(save_masked_lm(folder, kind))


BERT_ENDS = frozenset({"[SEP]", "[PAD]"})
WITH_EOT = Case.ends | {"<|eot_id|>"}
CASES = {
    "Coda": Case(save_stand_in, shifted=True, caches=False),
    "Mdlm": Case(save_stand_in, caches=False),
    "Dream": Case(save_stand_in, shifted=True),
    "Llada": Case(save_stand_in, WITH_EOT),
    "TiedLlada": Case(save_stand_in, WITH_EOT),
    "LladaMoe": Case(save_stand_in),
    "Illada": Case(save_stand_in),
    "Llada2": Case(save_stand_in, block=32),
    "sdar": Case(lambda folder, kind: save_qwen(folder, kind, "<|MASK|>"), block=4),
    "a2d-qwen3": Case(save_qwen, WITH_EOT, block=10**6),
    **dict.fromkeys(("bert", "roberta", "modernbert"), Case(save_bert, BERT_ENDS)),
    "convbert": Case(save_bert, BERT_ENDS, caches=False),
}


@dataclass(frozen=True)
class Subject:
    case: Case
    folder: Path
    #: It never went through our loading.
    network: torch.nn.Module
    ours: ul.Denoiser

    @torch.no_grad()
    def logits_of(self, ids):
        """For each slot of one row. The mask and the ids that the tokenizer lacks are never drawn."""
        block = torch.arange(len(ids)) // (self.case.block or 1)
        mask = {"attention_mask": (block <= block[:, None]).float().log()[None, None]} if self.case.block else {}
        if self.ours.family.name == "MDLM":
            logits = self.network(torch.tensor([ids]), torch.ones(1))[0]
        else:
            logits = self.network(torch.tensor([ids]), **mask)[0][0]
        logits[:, [self.ours.mask_id, *range(len(self.ours.codec.tokenizer), logits.shape[1])]] = -torch.inf
        return torch.cat([logits[:1], logits[:-1]]) if self.case.shifted else logits

    def laid(self, texts=TEXTS, slots=5):
        return [prompts.completion(self.ours.codec, text, slots) for text in texts]

    def assert_right_logits_from(self, model):
        expected = torch.cat([self.logits_of(prompt.tokens)[prompt.spans[0]] for prompt in self.laid()])
        assert_close(model(prompts.stack(self.laid()), np.ones(len(TEXTS))).logits, expected)


def load(name, folder, device="cpu"):
    return ul.load_model(folder, device=device, dtype="float32", trust_remote_code=CASES[name].save is save_stand_in)


@pytest.fixture(scope="module")
def subject_of(tmp_path_factory):
    @cache
    def build(name):
        folder = tmp_path_factory.mktemp(name)
        return Subject(CASES[name], folder, CASES[name].save(folder, name), load(name, folder))

    return build


@pytest.fixture(params=CASES)
def name(request):
    return request.param


@pytest.fixture
def subject(subject_of, name):
    return subject_of(name)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_every_family_has_a_case(subject_of):
    tried = {subject_of(name).ours.family.name for name in CASES}
    assert tried == {family.name for family in (MASKED_LM, *FAMILIES.values())}


def test_logits_of_a_padded_batch_are_those_of_each_row_alone(subject):
    subject.assert_right_logits_from(subject.ours)


@pytest.mark.parametrize("cache", ["prefix", "dual"])
def test_a_cached_pass_on_an_unchanged_canvas_gives_the_full_passs_logits(subject, cache):
    ours = subject.ours
    if not subject.case.caches:
        with pytest.raises(ul.InputError, match="cannot use a cache"):
            ours.cached(cache)
        return
    assert (ours.cached(cache) is ours) == (ours.family.block is not None)
    laid, widths = subject.laid(slots=7), []
    canvas = prompts.stack(laid)
    masked = canvas == ours.mask_id
    block = masked & np.isin(masked.cumsum(axis=1), [3, 4, 5])
    # Each row comes twice. The changed copy keeps the other from being answered by the stored pass.
    rows = np.arange(len(canvas)).repeat(2)
    asked = canvas[rows]
    asked[1::2][block] = 7
    with ours.network.register_forward_pre_hook(
        lambda _, __, given: widths.append(given["input_ids"].shape[1]), with_kwargs=True
    ):
        prediction = ours.cached(cache).open_block(canvas, block, ~masked)(asked, rows).take(np.arange(0, len(rows), 2))
    assert_close(prediction.logits, torch.cat([subject.logits_of(one.tokens)[one.spans[0]] for one in laid]))
    if not ours.family.block:
        assert widths[-1] == subject.case.shifted + (3 if cache == "dual" else 5 + len(ours.codec.closing))


def test_a_loaded_module_serves_as_its_folder_does(subject):
    model = ul.load_model(subject.network.train(), subject.ours.codec.tokenizer)
    assert model.network is subject.network
    subject.assert_right_logits_from(model)


def test_a_batch_decodes_as_a_plain_sampler_does_each_prompt(subject):
    ours, decoder = subject.ours, ul.load_decoder("threshold:theta=1")
    batch = ul.generate(ours, TEXTS, decoder, max_new_tokens=6, sampler="greedy", batch_size=3)
    for prompt, generation in zip(subject.laid(slots=6), batch, strict=True):
        ids = list(prompt.tokens)
        size = subject.case.block or len(ids)
        while masked := [slot for slot, token in enumerate(ids) if token == ours.mask_id]:
            best, tokens = subject.logits_of(ids).softmax(dim=1).max(dim=1)
            slot = max((slot for slot in masked if slot // size == masked[0] // size), key=lambda slot: best[slot])
            ids[slot] = int(tokens[slot])
        assert generation.tokens.tolist() == ids[prompt.spans[0]]


def test_the_seed_fixes_the_text(subject):
    decoder = ul.load_decoder("uniform", 3)
    first, again, other = (ul.generate(subject.ours, "x", decoder, max_new_tokens=9, seed=seed) for seed in (1, 1, 2))
    assert first.text == again.text != other.text


def test_a_constraint_holds(subject):
    batch = ul.generate(subject.ours, TEXTS, ul.load_decoder("confidence", 2), max_new_tokens=6, regex="[a-z]+-[0-9]")
    assert all(re.fullmatch("[a-z]+-[0-9]", generation.text) for generation in batch)


def test_a_text_ends_at_the_familys_tokens(subject):
    assert set(subject.ours.codec.tokenizer.convert_ids_to_tokens(subject.ours.end_ids)) == subject.case.ends


def test_a_prompt_that_spells_special_tokens_stays_text(subject):
    codec = subject.ours.codec
    text = "fill  " + " or ".join(codec.tokenizer.get_added_vocab())
    (prompt,) = subject.laid([text], 3)
    shown = prompt.tokens[len(codec.opening) : prompt.spans[0].start]
    assert not {codec.mask_id, *codec.tokenizer.get_added_vocab().values()} & set(shown)
    assert codec.tokenizer.decode(shown) == text


def test_rows_at_revealed_slots_cost_no_second_pass(subject):
    ours, laid = subject.ours, subject.laid([text * 5 for text in TEXTS])
    canvas, passes = prompts.stack(laid), []
    expected = torch.cat([subject.logits_of(p.tokens)[np.array(p.tokens) != ours.mask_id] for p in laid])
    # The first call may find that the network works on after its output layer. The second may use a cache.
    for _ in range(2):
        prediction = ours(canvas, np.ones(4))
        with ours.network.register_forward_hook(lambda *_: passes.append(1)):
            assert_close(prediction.at_revealed().logits[canvas[canvas != ours.mask_id] >= 0], expected)
    assert not passes


def test_threads_that_share_a_model_get_the_serial_answers(subject):
    together = Barrier(len(TEXTS))

    def answer(text):
        return subject.ours(prompts.stack(subject.laid([text], len(text))), np.ones(1)).logits

    def meet(*_):
        together.wait(timeout=10)

    serial = list(map(answer, TEXTS))
    # Every thread is inside a pass before any goes on.
    with subject.ours.network.register_forward_pre_hook(meet), ThreadPoolExecutor(len(TEXTS)) as pool:
        assert_close(list(pool.map(answer, TEXTS)), serial)


#: Between them they take every torch path of a pretrained model. A family of each kind of attention tries them all.
ON_DEVICES = [
    ("edit", {"min_new_tokens": 2}),
    ("entropy", {"temperature": 0.7, "top_p": 0.9}),
    ("klass", {"temperature": 0}),
    ("speculative:width=2", {}),
    ("confidence", {"json_schema": {"enum": [1, 22]}, "find_length": True, "top_p": 0.9}),
]


def test_tensors_that_obey_a_gpus_rules_give_the_cpus_answers(subject, name, monkeypatch):
    def answers(model):
        blocks = ul.load_decoder("confidence:block=3", 4), prompts.stack(subject.laid())
        cached = ul.decode(model.cached("dual" if subject.case.caches else None), blocks[0], canvas=blocks[1])
        return (
            model.fingerprint(),
            cached.tokens.tolist(),
            [
                result.tokens.tolist()
                for spec, options in (ON_DEVICES if name in ("modernbert", "Dream", "sdar") else ON_DEVICES[:1])
                for result in ul.generate(
                    model, ["x", "the dog"], ul.load_decoder(spec, 3), max_new_tokens=5, **options
                )
            ],
        )

    monkeypatch.setattr(loading, "choose_device", torch.device)
    expected = answers(subject.ours)
    for device in ("mps", "cuda"):
        with fake_device(device):
            model = load(name, subject.folder, device)
            assert (model.device.type, answers(model)) == (device, expected)


@pytest.mark.parametrize("name", ["Llada2", "sdar"])
def test_finished_blocks_are_not_run_again_until_they_or_the_weights_change(subject, name):
    ours, widths, block = load(name, subject.folder), [], subject.case.block
    ours.network.register_forward_pre_hook(
        lambda _, __, given: widths.append(given["input_ids"].shape[1]), with_kwargs=True
    )
    canvas = np.random.default_rng(0).integers(200, size=(2, 4 * block))
    canvas[:, 2 * block + 1 :] = ours.mask_id

    def blocks_run(rows):
        expected = torch.cat([subject.logits_of(row.tolist())[row == ours.mask_id] for row in rows])
        assert_close(ours(rows, np.ones(len(rows))).logits, expected)
        return widths[-1] // block

    assert [blocks_run(canvas), blocks_run(canvas[::-1])] == [4, 2]
    canvas[:, 2 * block : 3 * block] = 7
    assert [blocks_run(canvas), blocks_run(canvas[[1, 1, 0]])] == [2, 1]
    canvas[0, block] += 1
    assert blocks_run(canvas) == 3
    with torch.no_grad():
        ours.network.lm_head.weight.mul_(1)
    assert blocks_run(canvas) == 4


@pytest.mark.parametrize(
    ("spec", "steps", "expected"),
    [
        ("confidence", 3, [1] * 3 + [2] * 4 + [3] * 3),
        ("confidence", 2, [1] * 7 + [2] * 3),
        ("confidence:block=4", 3, [1] * 3 + [2] * 4 + [3] * 3),
        ("confidence:block=8", 2, [1] * 7 + [2] * 3),
    ],
)
def test_a_block_causal_models_blocks_count_from_its_first_slot(subject_of, spec, steps, expected):
    texts = ["x", "the cat sat on the mat, and"]
    generation, _ = ul.generate(subject_of("sdar").ours, texts, ul.load_decoder(spec, steps), max_new_tokens=10)
    assert generation.reveal_step.tolist() == expected
