"""The model for lm-evaluation-harness: its likelihood against enumeration, and the real harness on local tasks."""

import json
import os
from functools import cache, partial
from itertools import permutations
from statistics import fmean

import numpy as np
import pytest
import yaml

pytest.importorskip("lm_eval")

import datasets
import lm_eval.tasks
import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import CachingLM
from lm_eval.api.registry import model_registry
from tiny_models import save_masked_lm, save_qwen, save_stand_in

import unmasklab as ul
from unmasklab.harness.evaluation.model import MaskedLM

PROMPTS = ["the cat sat on", "def add(a, b):", "the dog", "the cat sat on the mat, and the dog sat on"]
SHORT = {"until": [], "max_gen_toks": 6}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def model(folder):
    return ul.load_model(folder)


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    save_qwen(place := tmp_path_factory.mktemp("qwen"), "qwen3")
    return ul.load_model(place, mask_id=4, shifted=True)


def requests(*arguments):
    return [Instance("any", {}, own, 0) for own in arguments]


def writing(options=SHORT, prompts=PROMPTS):
    return requests(*((prompt, options) for prompt in prompts))


def cost(lm):
    (only,) = lm.get_model_info()["unmasklab"]["costs"]
    return only


def over_all_orders(model, before, scored, after, guidance=0):
    """The mean log-likelihood of revealing the tokens one by one, from the bare network."""

    @cache
    def log_probs(known):
        middle = [token if slot in known else model.mask_id for slot, token in enumerate(scored)]
        blind = [model.mask_id] * len(before) + middle + [model.mask_id] * len(after)
        with torch.no_grad():
            own, twin = model.network(torch.tensor([before + middle + after, blind])).logits.double()
        logits = (twin + (1 + guidance) * (own - twin))[len(before) :, : model.codec.size]
        logits[:, model.mask_id] = -torch.inf
        return logits.log_softmax(dim=1)

    return fmean(
        sum(log_probs(frozenset(order[:step]))[slot, scored[slot]].item() for step, slot in enumerate(order))
        for order in permutations(range(len(scored)))
    )


def enumerated(model, context, continuation, guidance=0):
    codec = model.codec
    before, scored = codec.opening + codec.encode(context), codec.encode(continuation)
    return over_all_orders(model, before, scored, codec.closing, guidance)


@pytest.mark.parametrize("guidance", [0, 1.5])
def test_a_short_answers_bound_is_the_mean_over_all_orders(model, guidance):
    pairs = [("the cat", " sat on the"), ("", "the dog"), ("the cat sat on the mat, and", " the"), ("the", " xyz")]
    scores = MaskedLM(model, batch_size=3, guidance=guidance).loglikelihood(requests(*pairs))
    assert [score for score, _ in scores] == pytest.approx([enumerated(model, *one, guidance) for one in pairs], 1e-4)


@pytest.mark.parametrize("draws", [1, 3, 7])
def test_the_estimate_is_unbiased_whatever_the_draws(model, draws):
    pair = ("the", " xyz")
    assert 2 ** len(model.codec.encode(pair[1])) - 1 > draws
    scores = [
        score for score, _ in MaskedLM(model, draws=draws, batch_size=64, seed=0).loglikelihood(requests(pair) * 400)
    ]
    assert 0 < np.std(scores) / 20 < 0.01 * -fmean(scores)
    assert fmean(scores) == pytest.approx(enumerated(model, *pair), abs=4 * np.std(scores) / 20)


def test_a_score_does_not_depend_on_its_batch(model):
    asked = requests(*((prompt, " sat on the log") for prompt in PROMPTS))
    together = MaskedLM(model, draws=4, batch_size=5).loglikelihood(asked)
    alone = [MaskedLM(model, draws=4).loglikelihood([one])[0] for one in asked]
    assert np.array(together) == pytest.approx(np.array(alone), abs=1e-3)


def test_the_border_of_a_continuation_loses_nothing(model):
    asked = requests(("the ", "cat"), ("the", " cat"), ("the ca", "t"), ("the cat", ""))
    moved, plain, joined, empty = MaskedLM(model).loglikelihood(asked)
    assert moved == plain
    assert joined[0] == pytest.approx(enumerated(model, "the ca", "t"), 1e-4)
    assert empty == (0, True)


def test_only_what_greedy_decoding_writes_is_greedy(model):
    lm, checked = MaskedLM(model, batch_size=8), 0
    for prompt in [f"the {letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]:
        own = ul.generate(model, prompt, ul.load_decoder("confidence", 2), max_new_tokens=2, temperature=0)
        if model.codec.encode(prompt + own.text) == model.codec.encode(prompt) + own.tokens.tolist():
            scores = lm.loglikelihood(requests((prompt, own.text), (prompt, " on the")))
            assert [is_greedy for _, is_greedy in scores] == [True, False]
            checked += 1
    assert checked


def test_a_long_text_is_scored_once_in_windows(model):
    text, codec = "the cat sat on the mat, and the", model.codec
    ids, lm = codec.encode(text), MaskedLM(model, max_length=6)
    windows = [
        (codec.opening + ids[max(0, min(at + 2, len(ids)) - 4) : at], ids[at : at + 2]) for at in range(0, len(ids), 2)
    ]
    expected = sum(over_all_orders(model, before, scored, codec.closing) for before, scored in windows)
    assert lm.loglikelihood_rolling(requests((text,))) == pytest.approx([expected], 1e-4)
    assert cost(lm)["tokens"] == len(ids) > 4


def test_a_block_causal_model_sees_its_earlier_blocks_whole(tmp_path):
    save_qwen(tmp_path, "qwen3")
    model = ul.load_model(tmp_path, mask_id=4, shifted=False, attention_block=1)
    ids, first = model.codec.encode("the cat sat on the"), len(model.codec.encode("the cat"))
    canvases = [np.array([[*ids[:slot], model.mask_id]]) for slot in range(first, len(ids))]
    chain = sum(model(one, np.ones(1)).log_prob(np.array([ids[: one.size]]))[0, -1] for one in canvases)
    assert MaskedLM(model).loglikelihood(requests(("the cat", " sat on the")))[0][0] == pytest.approx(chain, 1e-4)


def test_a_shifted_model_gets_a_token_before_an_empty_context(chat_model):
    (token,), start = chat_model.codec.encode("a"), chat_model.end_ids[0]
    expected = chat_model(np.array([[start, chat_model.mask_id]]), np.ones(1)).log_prob(np.array([[start, token]]))
    assert MaskedLM(chat_model).loglikelihood_rolling(requests(("a",))) == pytest.approx([expected[0, 1]], 1e-4)


@pytest.mark.parametrize("cache", [None, "dual"])
def test_texts_are_those_of_generate_in_the_order_asked(model, cache):
    sizes, decoder = [6, 4, 6, 4], ul.load_decoder("confidence:block=2", 4)
    lm = MaskedLM(model, decoder="confidence:block=2", steps=4, cache=cache, batch_size=3)
    asked = requests(*((prompt, {"max_gen_toks": size}) for prompt, size in zip(PROMPTS, sizes, strict=True)))
    expected = ul.generate(model, PROMPTS, decoder, max_new_tokens=sizes, temperature=0, cache=cache)
    assert lm.generate_until(asked) == [one.text for one in expected]
    assert cost(lm)["passes"] == sum(one.nfe for one in expected)


def test_a_text_ends_at_its_earliest_stop(model):
    lm = MaskedLM(model)
    (whole,) = lm.generate_until(writing(prompts=PROMPTS[:1]))
    tokens, stops = cost(lm)["tokens"], ["", whole[-1], whole[2:4]]
    (cut,) = lm.generate_until(writing(SHORT | {"until": stops}, PROMPTS[:1]))
    assert cut == whole[: min(map(whole.index, stops[1:]))]
    assert cost(lm)["tokens"] < tokens


def test_it_samples_only_where_the_harness_would(model):
    def texts(batch_size=4, seed=0, **options):
        lm = MaskedLM(model, batch_size=batch_size, seed=seed)
        return lm.generate_until(writing(SHORT | options, PROMPTS[:1]) * 4)

    assert len(set(texts())) == 1
    assert texts() == texts(do_sample=False, temperature=1.0) == texts(do_sample=True, top_k=1) == texts(num_beams=1)
    assert len(set(texts(do_sample=True))) == 4
    assert texts(temperature=0.9) == texts(batch_size=1, temperature=0.9) != texts(seed=1, temperature=0.9)


def test_a_long_prompt_keeps_its_end_and_is_counted(model):
    long, lm = "the dog sat on the log " * 9 + "the cat sat on", MaskedLM(model, max_length=16)
    with pytest.warns(UserWarning, match="1 of 2 prompts lost their start"):
        text, _ = lm.generate_until(writing(prompts=[long, "the"]))
    end = model.codec.decode(model.codec.encode(long)[-8:])
    assert [text] == MaskedLM(model).generate_until(writing(prompts=[end]))
    assert cost(lm)["truncated"] == 1
    with pytest.warns(UserWarning, match="1 of 1 prompts"):
        ((score, _),) = lm.loglikelihood(requests((long, " the")))
    assert score == pytest.approx(enumerated(model, model.codec.decode(model.codec.encode(long)[-13:]), " the"), 1e-4)


def test_a_rendered_chat_is_answered_as_its_messages_are(chat_model):
    lm, decoder = MaskedLM(chat_model), ul.load_decoder("confidence", 6)
    asking = [{"role": "user", "content": "the cat"}]
    for turns in (asking, [*asking, {"role": "assistant", "content": "the"}]):
        context = lm.apply_chat_template(turns, add_generation_prompt=turns is asking)
        expected = ul.generate(chat_model, turns, decoder, max_new_tokens=6, temperature=0).text
        assert lm.generate_until(writing(prompts=[context, str(context)])) == [expected] * 2


def test_a_templates_options_reach_it_and_name_its_prompts(chat_model, monkeypatch):
    tokenizer = chat_model.codec.tokenizer
    monkeypatch.setattr(tokenizer, "chat_template", tokenizer.chat_template + "{{ 'hm' if enable_thinking }}")
    plain, thinking, turns = (
        MaskedLM(chat_model),
        MaskedLM(chat_model, enable_thinking=True),
        [{"role": "user", "content": "a"}],
    )
    assert thinking.apply_chat_template(turns) == plain.apply_chat_template(turns) + "hm"
    assert thinking.tokenizer_name != plain.tokenizer_name


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({"cahce": "dual"}, {}, "did you mean 'cache'"),
        ({"batch_size": "auto:4"}, {}, "give --batch_size a number"),
        ({"dtype": "bfloat16"}, {}, "loaded already"),
        ({}, {"num_beams": 4}, "num_beams=None"),
        ({}, {"max_gen_toks": 5000}, "no room for a prompt"),
    ],
)
def test_what_cannot_be_done_is_refused(model, arguments, options, message):
    with pytest.raises(ul.InputError, match=message):
        MaskedLM(model, **arguments).generate_until(writing(SHORT | options))


def test_arguments_are_taken_as_people_spell_them(folder):
    lm = MaskedLM.create_from_arg_string(f"pretrained={folder},decoder=gaussian,sigma=2,block=4,cfg_scale=1,end_ids=5")
    assert (lm.settings.decoder, lm.settings.guidance, lm.model.end_ids) == ("gaussian:sigma=2,block=4", 1, (5,))


def test_a_cache_serves_only_the_setup_that_filled_it(model, tmp_path):
    other = ul.load_model(save_masked_lm(tmp_path / "other", seed=1))
    setups = [
        {},
        {"pretrained": other},
        {"decoder": "ar"},
        {"steps": 2},
        {"cache": "dual"},
        {"guidance": 1},
        {"seed": 5},
        {"steps": 2, "couple": "context"},
        {"steps": 2, "couple": "context", "strength": 2},
    ]
    for resumed in (0, 2):
        for setup in setups:
            lm = MaskedLM(**{"pretrained": model} | setup)
            cached = CachingLM(lm, str(tmp_path / "cache.db"))
            texts = cached.generate_until(writing(prompts=PROMPTS[:2]))
            assert cost(lm)["resumed"] == resumed
            assert texts == lm.generate_until(writing(prompts=PROMPTS[:2]))
    # Nor does another model of the harness find our answers.
    key = lm_eval.api.model.hash_args("generate_until", (PROMPTS[0], SHORT))
    assert key not in type(cached.dbdict)(str(tmp_path / "cache.db"))


@pytest.mark.parametrize("options", [{"do_sample": True}, {"temperature": 1.0}])
def test_an_interrupted_run_resumes_with_each_repeat_its_own(model, tmp_path, options):
    def run(batch_size):
        lm = MaskedLM(model, batch_size=batch_size)
        return CachingLM(lm, str(tmp_path / "cache.db")).generate_until(asked), cost(lm)

    def interrupt(*_):
        if next(passes) == 8:
            raise KeyboardInterrupt

    asked, passes, whole = writing(SHORT | options, PROMPTS[:3]) * 2, iter(range(9)), MaskedLM(model)
    expected, expected_passes = whole.generate_until(asked), cost(whole)["passes"]
    with model.network.get_input_embeddings().register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        run(2)
    assert len(set(expected)) == 6
    for resumed in (2, 6):
        texts, spent = run(3)
        assert (texts, spent["resumed"], spent["passes"]) == (expected, resumed, expected_passes)


@pytest.fixture
def task(tmp_path, monkeypatch):
    """Writes a task on local data, and gives its file."""
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    # The harness would index its thousands of tasks for each run.
    monkeypatch.setattr(lm_eval.tasks, "TaskManager", partial(lm_eval.tasks.TaskManager, include_defaults=False))
    # Its command sets this.
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")

    def write(name, docs, **config):
        data, file = tmp_path / f"{name}.jsonl", tmp_path / f"{name}.yaml"
        data.write_text("\n".join(map(json.dumps, docs)))
        source = {"data_files": {"test": str(data)}, "cache_dir": str(tmp_path / "data")}
        common = {"dataset_path": "json", "test_split": "test", "doc_to_text": "question", "doc_to_target": "answer"}
        file.write_text(yaml.safe_dump({"task": name, "dataset_kwargs": source, **common, **config}))
        return file

    return write


def test_the_command_scores_local_tasks_and_says_what_they_cost(cli, task, folder, model, tmp_path):
    spec = "threshold:theta=0.5,block=2"
    own = ul.generate(model, PROMPTS, ul.load_decoder(spec), max_new_tokens=6, temperature=0, cache="prefix")
    docs = [{"question": prompt, "answer": one.text} for prompt, one in zip(PROMPTS, own, strict=True)]
    docs[0]["answer"] = "wrong"
    written = task("written", docs, generation_kwargs=SHORT, metric_list=[{"metric": "exact_match"}])
    choices = ["the cat", "the dog", "a log"]
    best = [int(np.argmax([enumerated(model, prompt, f" {one}") for one in choices])) for prompt in PROMPTS]
    docs = [{"question": prompt, "answer": answer} for prompt, answer in zip(PROMPTS, best, strict=True)]
    chosen = task("chosen", docs, output_type="multiple_choice", doc_to_choice=choices)
    shown = cli(
        *("lm-eval", "--model_args", f"pretrained={folder},decoder={spec},cache=prefix", "--tasks", written, chosen),
        *("--batch_size", 2, "--use_cache", tmp_path / "cache", "--output_path", tmp_path / "out", "--seed", 7),
    )
    (file,) = (tmp_path / "out").rglob("results*.json")
    results = json.loads(file.read_text())
    assert results["results"]["written"]["exact_match,none"] == 0.75
    assert results["results"]["chosen"]["acc,none"] == 1
    ours = results["config"]["unmasklab"]
    costs = {one["task"]: one for one in ours["costs"]}
    assert (ours["seed"], costs["written"]["passes"], costs["chosen"]["requests"]) == (
        7,
        sum(one.nfe for one in own),
        12,
    )
    assert shown.index("exact_match") < shown.index("tokens_per_second")
    assert f"|{costs['written']['tokens_per_second']:,.1f} " in shown


def test_the_harness_applies_the_chat_template(task, chat_model):
    options = {"max_new_tokens": 6, "temperature": 0, "chat": True}
    own = ul.generate(chat_model, PROMPTS, ul.load_decoder("confidence", 6), **options)
    docs = [{"question": prompt, "answer": one.text} for prompt, one in zip(PROMPTS, own, strict=True)]
    file = task("chat", docs, generation_kwargs=SHORT, metric_list=[{"metric": "exact_match"}])
    run = partial(
        lm_eval.simple_evaluate,
        MaskedLM(chat_model),
        tasks=[yaml.safe_load(file.read_text())],
        task_manager=lm_eval.tasks.TaskManager(),
    )
    scores = [run(apply_chat_template=chat)["results"]["chat"]["exact_match,none"] for chat in (True, False)]
    assert scores == [1, 0]


def test_consent_is_left_to_the_user(refusal, task, folder, tmp_path):
    file = task("unsafe", [{"question": "the", "answer": "cat"}], unsafe_code=True, generation_kwargs=SHORT)
    before = dict(os.environ)
    assert "confirm_run_unsafe_code" in refusal("lm-eval", "--model_args", f"pretrained={folder}", "--tasks", file)
    assert os.environ.get("HF_ALLOW_CODE_EVAL") == before.get("HF_ALLOW_CODE_EVAL")
    save_stand_in(tmp_path / "coda", "Coda")
    assert "trust" in refusal("lm-eval", "--model_args", f"pretrained={tmp_path / 'coda'}", "--tasks", file)


def test_the_harness_keeps_its_own_help_and_models(cli, refusal):
    assert "--model_args" in cli("lm-eval", "run", "--help")
    assert "--no_such" in refusal("lm-eval", "--tasks", "any", "--no_such")
    assert all(name in model_registry for name in ("hf", "unmasklab"))


def test_a_coupled_model_writes_what_generate_does(model, tmp_path):
    (tmp_path / "texts.txt").write_text("abababab\n" * 100)
    couple, decoder = f"{tmp_path / 'texts.txt'},strength=4", ul.load_decoder("left", 1)
    lm = MaskedLM(model, decoder="left", steps=1, couple=tmp_path / "texts.txt", strength=4)
    coupled, plain = (
        [one.text for one in ul.generate(model, PROMPTS, decoder, max_new_tokens=6, sampler=sampler, temperature=0)]
        for sampler in (ul.Sampler(couple=couple), "greedy")
    )
    assert lm.generate_until(writing()) == coupled != plain
    with pytest.raises(ul.InputError, match="Llada looks at drawn tokens"):
        MaskedLM("no-such-model", decoder="llada", couple="context")
