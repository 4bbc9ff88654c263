"""Stop strings, the reason for an end, and the options that change the model or its template."""

import json

import numpy as np
import pydantic
import pytest
import torch
from scripted import applied, scripted, tokenizer_with
from tiny_models import CHAT, save_masked_lm

import unmasklab as ul
from unmasklab.cli.prompt_files import read_prompts
from unmasklab.pretrained.guidance import guided

BLOCKS = ul.load_decoder("confidence:block=4", 64)
THINKING = CHAT + "{% if enable_thinking is false %}<think></think>{% endif %}{{ persona }}"
CALL = '<tool_call>\n{"name": "f",\n"arguments": {}}\n</tool_call>'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("tiny"), context=256, chat_template=THINKING)


@pytest.fixture(scope="module")
def model(folder):
    return ul.load_model(folder, device="cpu")


def reply(written, prompt="x", **options):
    return ul.generate(scripted(written), prompt, BLOCKS, **options)


@pytest.mark.parametrize(
    ("written", "options", "text", "reason"),
    [
        ("12\n\n34", {"stop": "\n\n"}, "12", "stop"),
        ("12345", {"stop": ["234", "3"]}, "12", "stop"),
        ("1é2", {"stop": "é"}, "1", "stop"),
        ("12", {"stop": "3"}, "12", "end"),
        ("1" * 70, {"stop": "3"}, "1" * 64, "length"),
        (" 1 2", {"prompt": "x ", "stop": " "}, "1", "stop"),
        ("[1,\n2]\n[3]", {"stop": "\n", "json_schema": list[int]}, "[1,\n2]", "stop"),
        ("[1]", {"stop": "]", "json_schema": list[int]}, "[1]", "end"),
        (" 42\n7", {"stop": "\n", "regex": "[0-9]+"}, "42", "stop"),
        (CALL + "\n1", {"stop": "\n", "tools": [{"name": "f", "input_schema": {"type": "object"}}]}, CALL, "stop"),
    ],
)
def test_a_text_is_cut_before_its_stop_string_where_that_leaves_it_valid(written, options, text, reason):
    result = reply(written, **options)
    assert (result.text, result.finish_reason) == (text, reason)


def test_a_stop_string_counts_in_a_text_that_had_to_be_mended():
    written = "Hello there. and more"
    result = reply(written, regex="[a-z .]+", stop=".")
    assert (result.text[1:], result.finish_reason) == ("ello there", "stop")
    assert applied(written, result.repairs) == result.text


def test_a_stop_string_spares_the_later_steps():
    assert [reply("1.2" * 30, stop=".", early_exit=early).nfe for early in (True, False)] == [2, 64]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop": ""}, "none may be empty"),
        ({"stop": [1]}, "list of strings"),
        ({"cache": "duel"}, "dual"),
        ({"guidance": -1}, "guidance"),
        ({"top_k": 0}, "top_k"),
        ({"enable_thinking": False}, "pass --chat"),
        ({"chat": True, "chat_template_kwargs": {"thinking": False}}, "no option 'thinking'"),
        ({"chat": True, "chat_template_kwargs": {"add_generation_prompt": False}}, "no option"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(ul.InputError, match=message):
        ul.generate(model, "x", BLOCKS, **options)


def test_a_templates_options_hold_for_one_call():
    model = scripted("1", template=THINKING)
    for options in ({"enable_thinking": False, "persona": "Ada"}, {}):
        model.network.start = None
        ul.generate(model, "x", BLOCKS, chat=True, chat_template_kwargs=options)
        turns, flags = [{"role": "user", "content": "x"}], {"tokenize": False, "add_generation_prompt": True}
        assert model.network.seen[-1] == model.codec.tokenizer.apply_chat_template(turns, **flags, **options)


@pytest.mark.parametrize("options", [{"cache": "dual"}, {"guidance": 2}, {"cache": "prefix", "guidance": 2}])
def test_top_k_guidance_and_caches_are_those_of_decode(model, options):
    decoder, codec = ul.load_decoder("confidence:block=4", 8), model.codec
    result = ul.generate(model, "x", decoder, max_new_tokens=8, top_k=1, early_exit=False, **options)
    canvas = [*codec.opening, *codec.encode("x"), *[model.mask_id] * 8, *codec.closing]
    same = guided(model.cached(options.get("cache")), options.get("guidance"))
    run = ul.decode(same, decoder, canvas=canvas, sampler="greedy")
    assert (result.tokens.tolist(), result.nfe) == (run.tokens[0, 2:-1].tolist(), run.nfe[0])


class LooksAhead(ul.Decoder):
    def step(self, view):
        return ul.Step(reveal=view.best(view.predict(self.ahead(view)).entropy()))

    def ahead(self, view):
        return np.where(view.best(view.masked), 7, view.canvas)


@pytest.mark.parametrize("decoder", [LooksAhead(block=2), ul.load_decoder("confidence:block=2", 4)])
def test_nfe_counts_the_pass_that_fills_a_cache(model, decoder):
    cached, passes = model.cached("dual"), []
    with model.network.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1)):
        run = ul.decode(cached, decoder, canvas=[5, *[model.mask_id] * 4])
    # The sampler's own call on the opening canvas is served from the stored pass.
    repeated = 2 * isinstance(decoder, LooksAhead)
    assert run.nfe[0] == len(passes) + repeated


def test_a_batch_on_a_real_network_gives_each_prompts_own_text(model):
    prompts, decoder = ["x", "the cat sat on", "dog"], ul.load_decoder("llada:block=8", 16)
    texts = [
        [one.text for one in ul.generate(model, prompts, decoder, max_new_tokens=16, batch_size=size, cache="dual")]
        for size in (1, 3)
    ]
    assert texts[0] == texts[1]


def test_the_command_takes_the_options(cli, folder, model, tmp_path):
    options = {"max_new_tokens": 16, "top_k": 50, "guidance": 1, "cache": "dual"}
    decoder, chat = ul.load_decoder("confidence", 16), {"chat": True, "enable_thinking": False}
    whole = ul.generate(model, "x", decoder, **options, **chat).text
    (file := tmp_path / "prompts.jsonl").write_text(json.dumps({"prompt": "x", "stop": [whole[3:6]]}))
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    given = ["--prompt-file", file, "--chat", "--no-enable-thinking", "--json", *flags]
    printed = json.loads(cli("generate", "--model", folder, *given))
    assert (printed["text"], printed["finish_reason"]) == (whole.partition(whole[3:6])[0], "stop")
    assert printed["seconds"] > 0


def test_without_steps_the_command_gives_each_prompt_its_own_budget(cli, folder, model, tmp_path):
    entries = [{"prompt": "x", "max_new_tokens": 6}, {"prompt": "the cat", "max_new_tokens": 20}]
    (file := tmp_path / "prompts.json").write_text(json.dumps(entries))
    printed = json.loads(cli("generate", "--model", folder, "--prompt-file", file, "--decoder", "uniform", "--json"))
    alone = [ul.generate(model, decoder=ul.load_decoder("uniform", one["max_new_tokens"]), **one) for one in entries]
    assert printed["text"] == [one.text for one in alone]


def test_a_table_gives_one_stop_string_or_a_list(tmp_path):
    (file := tmp_path / "prompts.csv").write_text('prompt,stop\na,[\nb,"[""x"", ""y""]"\nc,\n')
    assert [entry.get("stop") for entry in read_prompts(file)] == ["[", ["x", "y"], None]


def test_a_validator_that_rejects_the_shortest_text_does_not_stop_a_guard():
    class Guest(pydantic.BaseModel):
        name: str

        @pydantic.field_validator("name")
        @classmethod
        def is_known(cls, name):
            assert name == "Ada Lovelace"
            return name

    text, tokenizer = '{"name": "Ada Lovelace"}', tokenizer_with()
    model, guard = scripted(text), ul.TokenGuard(tokenizer, json_schema=Guest)
    masks = torch.full((1, 30), model.mask_id)
    assert guard.fewest_tokens < 30
    assert guard.text(guard.draw(model.network(masks), masks)[0]) == text
    held = ul.constraint_guard(model, slice(0, 30), json_schema=Guest)
    assert held.text(ul.decode(model, ul.load_decoder("confidence", 2), canvas=masks, guard=held).tokens[0]) == text
