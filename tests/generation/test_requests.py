"""What `generate` can be asked: chats, constraints for each prompt, templates, and the length of a text."""

import json
import re

import jsonschema
import pytest
import torch
from lark import Lark
from tiny_models import CHAT, bert_tokenizer, save_masked_lm

import unmasklab as ul
from unmasklab.generation.templates import Hole

CONFIDENCE = ul.load_decoder("confidence", 4)
SUMS = 'start: NUMBER ("+" NUMBER)+ ";"\nNUMBER: /[0-9]/\n'
PAIR = {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("tiny"), context=256, chat_template=CHAT)


@pytest.fixture(scope="module")
def model(folder):
    return ul.load_model(folder, device="cpu")


class Stretcher(torch.nn.Module):
    """After a prompt of one token it spreads its text over all slots, and is the surer the better that fits."""

    def __init__(self, text):
        super().__init__()
        self.tokenizer, self.calls = bert_tokenizer(), []
        self.text = torch.tensor(self.tokenizer.encode(text, add_special_tokens=False))

    def forward(self, ids):
        self.calls.append(len(ids))
        slots, logits = ids.shape[1] - 3, torch.zeros(*ids.shape, len(self.tokenizer))
        sure = 9 - 12 * abs(slots - len(self.text)) / (slots + len(self.text))
        logits[:, torch.arange(slots) + 2, self.text[torch.arange(slots) * len(self.text) // slots]] = sure
        return logits


def stretcher(text):
    network = Stretcher(text)
    return ul.load_model(network, network.tokenizer, shifted=False)


@pytest.mark.parametrize("slots", [40, 64, 128])
@pytest.mark.parametrize("length", [13, 23, 30, 33])
def test_the_length_is_found_in_the_decoders_own_rounds(slots, length):
    text = json.dumps("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"[: length - 2])
    model, options = stretcher(text), {"max_new_tokens": slots, "json_schema": {"type": "string"}, "temperature": 0}
    options["guard_when"] = "always"
    found = ul.generate(model, "x", CONFIDENCE, **options)
    assert (len(found.tokens), found.rounds, found.nfe) == (length, 4, sum(model.network.calls))
    assert isinstance(json.loads(found.text), str)
    assert sorted(set(found.reveal_step)) == [1, 2, 3, 4]
    assert len(ul.generate(model, "x", CONFIDENCE, find_length=False, **options).tokens) == slots


class Hasty(Stretcher):
    """On blank slots it is sure only of the quotes and of a B that the schema forbids. Later it knows better."""

    def forward(self, ids):
        logits = super().forward(ids)
        blank = (ids[:, 2:-1] == self.tokenizer.mask_token_id).all(dim=1)
        for letter, logit in {"B": 12.0, "C": 10.0}.items():
            logits[blank, 3, self.tokenizer.convert_tokens_to_ids(letter)] = logit
        logits[blank, 3, self.text[1]] = -9.0
        return logits


@pytest.mark.parametrize(("find_length", "expected"), [(False, '"C"'), (True, '"A"')])
def test_a_token_that_the_guard_forced_gets_a_second_look(find_length, expected):
    network = Hasty('"A"')
    model, options = ul.load_model(network, network.tokenizer, shifted=False), {"find_length": find_length}
    options["guard_when"] = "always"
    schema, decoder = {"enum": ["A", "C"]}, ul.load_decoder("confidence", 2)
    assert (
        ul.generate(model, "x", decoder, max_new_tokens=3, json_schema=schema, temperature=0, **options).text
        == expected
    )


def test_a_valid_argmax_of_the_whole_span_is_kept():
    result = ul.generate(stretcher("123"), "x", CONFIDENCE, max_new_tokens=6, json_schema=int, temperature=0)
    assert result.text == "112233"


@pytest.mark.parametrize("spec", ["ar", "uniform", "gaussian:sigma=2", "llada:block=8", "speculative", "remdm", "dus"])
def test_any_decoder_gives_valid_text_at_a_found_length(model, spec):
    done = []
    result = ul.generate(
        model,
        "x",
        ul.load_decoder(spec, 5),
        max_new_tokens=20,
        json_schema=PAIR,
        find_length=True,
        progress=done.append,
    )
    jsonschema.validate(json.loads(result.text), PAIR)
    assert sum(done) == 20
    assert result.reveal_step.min() >= 1


def test_a_label_is_found_among_many_and_loses_its_space():
    labels = [f"L{number}" for number in range(3000)]
    assert ul.generate(stretcher(" L2718"), "x", CONFIDENCE, choices=labels, temperature=0).text == "L2718"


def test_each_prompt_has_its_own_constraint(model):
    options = {"json_schema": [PAIR, None, None, None], "regex": [None, "[ab]{3}", None, None]}
    options |= {"grammar": [None, None, SUMS, None], "max_new_tokens": [16, 4, 7, 2]}
    pair, letters, sums, free = ul.generate(model, ["the cat", "x", "def", "dog"], CONFIDENCE, **options)
    jsonschema.validate(json.loads(pair.text), PAIR)
    assert re.fullmatch("[ab]{3}", letters.text)
    assert Lark(SUMS).parse(sums.text)
    assert len(free.tokens) == 2
    with pytest.raises(ul.InputError, match="2 entries for 1 prompts"):
        ul.generate(model, "x", CONFIDENCE, json_schema=[PAIR, PAIR])


@pytest.mark.parametrize("find_length", [False, True])
def test_a_template_fills_each_hole_in_its_own_way(model, find_length):
    template = ["Why: ", Hole(5), "\nIs it? ", {"choices": ["yes", "no"]}, " #", Hole(3, regex="[0-9]{2}"), " as "]
    template += [Hole(16, json_schema=PAIR), "."]
    result = ul.generate(model, "the cat", CONFIDENCE, max_new_tokens=6, template=template, find_length=find_length)
    why, label, number, pair = result.holes
    assert result.text == f"Why: {why}\nIs it? {label} #{number} as {pair}."
    assert label in ("yes", "no")
    assert re.fullmatch("[0-9]{2}", number)
    jsonschema.validate(json.loads(pair), PAIR)


def test_every_gap_is_held_to_the_constraint(model):
    result = ul.generate(model, "from @@ to @@.", CONFIDENCE, gap="@@", regex="[0-9]{2}", max_new_tokens=3)
    assert re.fullmatch(r"from [0-9]{2} to [0-9]{2}\.", result.text)


def test_messages_go_through_the_chat_template(model):
    turns = [("system", "be brief"), ("user", "a?"), ("assistant", "b"), ("user", "c?"), ("assistant", "So")]
    chat, seen = [{"role": role, "content": content} for role, content in turns], []
    with model.network.register_forward_pre_hook(
        lambda _, __, given: seen.append(given["input_ids"]), with_kwargs=True
    ):
        assert ul.generate(model, chat, CONFIDENCE, max_new_tokens=1).nfe == 1
    expected = "<|im_end|>\n".join(f"<|im_start|>{role}\n{content}" for role, content in turns)
    assert model.codec.decode(seen[0][0].tolist()) == expected
    one, other = ul.generate(model, [chat[1:2], chat], CONFIDENCE, max_new_tokens=4, temperature=0)
    assert one.text == ul.generate(model, "a?", CONFIDENCE, max_new_tokens=4, chat=True, sampler="greedy").text
    assert other.nfe == 4


@pytest.mark.parametrize("spec", ["ar", "confidence", "edit"])
@pytest.mark.parametrize("regex", [None, "a*"])
def test_no_end_comes_before_the_fewest_tokens(model, spec, regex):
    def eager_to_end(_, __, logits):
        logits[..., model.codec.encode("a")], logits[..., model.end_ids[0]] = 40, 60

    with model.network.get_output_embeddings().register_forward_hook(eager_to_end):
        options = {"max_new_tokens": 6, "regex": regex, "temperature": 0}
        texts = [
            result.text
            for fewest in (0, 4)
            for result in ul.generate(
                model, ["x", "the cat"], ul.load_decoder(spec, 3), min_new_tokens=fewest, **options
            )
        ]
    assert texts == ["", "", "aaaa", "aaaa"]


@pytest.mark.parametrize("name", ["asked.jsonl", "asked.txt"])
def test_the_lines_of_jsonl_bring_their_own_constraints(cli, folder, tmp_path, name):
    lines = [
        {"id": 1, "prompt": "the cat", "schema": PAIR, "max_new_tokens": 16},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "x"}]}], "choices": ["yes", "no"]},
        {"prompt": "", "template": ["n=", {"regex": "[0-9]"}, ";"]},
        {"prompt": "the dog\u2028"},
    ]
    text = "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
    (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "sums.lark").write_text(SUMS)
    flags = "--prompt-file", tmp_path / name, "--grammar", tmp_path / "sums.lark", "--max-new-tokens", 6, "--steps", 2
    pair, label, filled, sums = json.loads(cli("generate", "--model", folder, *flags, "--json"))["text"]
    jsonschema.validate(json.loads(pair), PAIR)
    assert label in ("yes", "no")
    assert re.fullmatch("n=[0-9];", filled)
    assert Lark(SUMS).parse(sums)


def test_a_json_list_is_read_as_its_requests_and_each_has_its_own_bound(cli, folder, tmp_path):
    asked = [
        {"prompt": "x", "regex": "[0-9]+", "max_new_tokens": 6},
        {"prompt": "y", "choices": ["no"], "max_new_tokens": 5},
    ]
    (tmp_path / "asked.json").write_text(json.dumps(asked))
    flags = "--prompt-file", tmp_path / "asked.json", "--max-new-tokens", 2, "--min-new-tokens", 4, "--json"
    number, label = json.loads(cli("generate", "--model", folder, *flags))["text"]
    assert (number.isdigit(), len(number) >= 4, label) == (True, True, "no")


@pytest.mark.parametrize("find_length", [False, True])
def test_an_end_token_does_not_fill_the_next_hole(model, find_length):
    template = [Hole(6, regex="[0-9]"), Hole(4, choices=["BC", "AD"]), Hole(3, regex="x")]
    digit, era, last = ul.generate(model, "x", ul.load_decoder("ar"), template=template, find_length=find_length).holes
    assert (digit.isdigit(), era in ("BC", "AD"), last) == (True, True, "x")


def test_a_label_stands_in_a_template_without_the_space_that_the_model_wrote():
    model = stretcher(" A")
    written = ul.generate(model, "(@", CONFIDENCE, gap="@", choices=["A"], max_new_tokens=2, temperature=0)
    assert (model.codec.tokenizer.decode(written.tokens), written.text) == (" A", "(A")


@pytest.mark.parametrize(
    "spec", ["speculative", "speculative:width=1", "edit:overwrite=0.1", "edit:theta=0,overwrite=0"]
)
@pytest.mark.parametrize("pattern", [r"([a-z]{2})-\1", r"[0-9]{4}-(0[1-9]|1[0-2])"])
def test_a_decoder_that_writes_its_own_tokens_gives_valid_text(model, spec, pattern):
    options = {"regex": pattern, "max_new_tokens": 8, "guard_when": "always"}
    texts = ul.generate(model, ["x", "the cat", "on"], ul.load_decoder(spec), **options)
    assert all(re.fullmatch(pattern, each.text) for each in texts)


def test_choices_and_a_template_on_the_command_line(cli, folder, tmp_path):
    (tmp_path / "labels").write_bytes(b"\xef\xbb\xbfred\r\n\r\nsky blue\r\n")
    (tmp_path / "form.json").write_text('["It is ", {"choices": ["red", "sky blue"]}, "!"]')
    command = "generate", "--model", folder, "--max-new-tokens", 12, "--temperature", 0
    ways = ["red", "sky blue"], ["red, sky blue"], ['["red", "sky blue"]'], [tmp_path / "labels"]
    (label,) = {cli(*command, "--prompt", "x", "--choices", *way) for way in ways}
    assert label in ("red\n", "sky blue\n")
    printed = json.loads(cli(*command, "--template", tmp_path / "form.json", "--json"))
    assert printed["text"] == f"It is {printed['holes'][0]}!"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "x", "json_shema": {}}', "line 2 has the unknown key 'json_shema'; did you mean 'json_schema'"),
        ('{"prompt": "x"', "line 2 is not valid JSON"),
        ('{"text": "x"}', "line 2 has no prompt"),
        ("[1]", "line 2 must be an object"),
        ('{"prompt": 3}', "prompt 2: a prompt is a string"),
        ('{"prompt": "x", "regex": "("}', "prompt 2: "),
        ('{"prompt": "x", "max_new_tokens": 1.5}', "line 2: max_new_tokens is 1.5"),
        ('{"template": ["x"]}', "has no hole"),
        ('{"template": [{"slot": 2}]}', "did you mean 'slots'"),
    ],
)
def test_a_bad_line_is_refused_before_the_model_loads(refusal, tmp_path, line, message):
    (tmp_path / "asked.jsonl").write_text('{"prompt": "x"}\n' + line)
    assert message in refusal("generate", "--model", tmp_path / "none", "--prompt-file", tmp_path / "asked.jsonl")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gap", "@@"], "has no gap"),
        (["--gap", "x", "--chat"], "gaps are filled in plain text"),
        (["--chat", "--rendered"], "leave out --rendered"),
        (["--min-new-tokens", 5, "--max-new-tokens", 4], "min_new_tokens is 5, but max_new_tokens only 4"),
        (["--seed", -1], "seed is -1"),
    ],
)
def test_bad_flags_are_refused_before_the_model_loads(refusal, tmp_path, flags, message):
    assert message in refusal("generate", "--model", tmp_path / "none", "--prompt", "x", *flags)


@pytest.mark.parametrize("seed", range(3))
def test_a_changed_length_keeps_the_completion_that_is_known(model, seed):
    schema, decoder = {"type": "string", "pattern": r"^([a-z]{2})-\1$"}, ul.load_decoder("random", 4)
    options = {"json_schema": schema, "max_new_tokens": 40, "find_length": True}
    text = json.loads(ul.generate(model, "x", decoder, seed=seed, **options).text)
    assert text[:2] == text[3:]


def test_a_lost_models_text_does_not_depend_on_the_bound(model):
    options = {"json_schema": {"type": "string", "minLength": 3}, "temperature": 0, "guard_when": "always"}
    decoder = ul.load_decoder("confidence", 1)
    assert len({ul.generate(model, "x", decoder, max_new_tokens=slots, **options).text for slots in (21, 24, 26)}) == 1
