import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT
from support import oracle_of
from tiny_models import save_masked_lm, save_qwen

import unmasklab as ul
from unmasklab.cli import main
from unmasklab.metrics.chain_rule import token_costs
from unmasklab.runtime.texts import read_texts
from unmasklab.split import api as splitting
from unmasklab.split.api import split_texts
from unmasklab.split.results import SUMMARY, Split
from unmasklab.split.spans import span_of_text

TEXTS = ["the cat sat on the mat, and the dog sat on the log", "no", "<script>alert(1)</script> [MASK] é😀 = 1"]
SAMPLE = ROOT / "tests/samples/split_v1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("model"), context=64)


@pytest.fixture(scope="module")
def model(folder):
    return ul.load_model(folder)


@pytest.fixture
def command(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    return "split", "--model", folder, "--texts", "texts.txt", "--span", 6


def test_the_costs_are_those_of_the_bare_network(model):
    def nll(ids, slot, token):
        logits = model.network(input_ids=torch.tensor([ids])).logits[0, slot, : len(model.codec.tokenizer)].detach()
        logits[model.mask_id] = -torch.inf
        return -float(logits.log_softmax(0)[token])

    whole = model.codec.tokenizer(TEXTS[0])["input_ids"]
    slots = range(1, len(whole) - 1)

    def known_before(stop):
        return whole[:stop] + [model.mask_id] * (len(whole) - 1 - stop) + whole[-1:]

    at_once, in_turn = split_texts(model, TEXTS[0], ["confidence", "ar"], span=len(slots), steps=1).summary().to_dicts()
    parallel = sum(nll(known_before(1), slot, whole[slot]) for slot in slots)
    serial = sum(nll(known_before(slot), slot, whole[slot]) for slot in slots)
    assert (at_once["parallel_nll"], at_once["serial_nll"]) == pytest.approx((parallel, serial), abs=1e-3)
    assert at_once["sampling_cost"] == pytest.approx(parallel - serial, abs=1e-3)
    assert in_turn["parallel_nll"] == pytest.approx(serial, abs=1e-3)
    assert (at_once["nfe"], in_turn["nfe"], in_turn["sampling_cost"]) == (1, len(slots), 0)


def test_under_the_oracle_the_serial_cost_is_the_texts_own():
    oracle = oracle_of("L3", 12)
    texts = oracle.sample(8, seed=0)
    result = split_texts(oracle, texts, ["uniform", ul.load_decoder("bisect")], steps=2, refill=True)
    table = result.per_text()
    assert table["serial_nll"].to_list() == pytest.approx([np.log(6)] * 16)
    costs = table["sampling_cost"].to_numpy().reshape(2, 8)
    assert costs[0].mean() > 0.5
    assert costs[1] == pytest.approx(0, abs=1e-9)
    (difference,) = result.differences().to_dicts()
    assert difference["sampling_cost"] == pytest.approx(-costs[0].mean())
    assert difference["sampling_cost_se"] == pytest.approx(costs[0].std(ddof=1) / np.sqrt(8))
    greedy = ul.decode(oracle, ul.load_decoder("bisect"), sampler="greedy").tokens
    assert table["right_spans"][8:].to_list() == (texts == greedy).all(axis=1).tolist()
    texts[3, 1] = 1
    with pytest.raises(ul.InputError, match="text 4 no probability"):
        split_texts(oracle, texts)


def test_a_result_depends_on_neither_other_texts_nor_other_decoders_nor_the_batch(model):
    alone = split_texts(model, TEXTS[:1], "uniform", span=6, steps=3, batch_size=1)
    among = split_texts(model, TEXTS, ["random", "uniform"], span=6, steps=[2, 3])
    assert among.costs["uniform", 3][0].step == alone.costs["uniform", 3][0].step
    assert among.costs["uniform", 3][0].serial == pytest.approx(alone.costs["uniform", 3][0].serial, abs=1e-4)
    assert (len(among.costs), among.skipped, [text.text for text in among.texts]) == (4, 1, [0, 2])


@pytest.mark.parametrize("context", [None, 0, 3, 500])
def test_a_long_text_is_cut_around_its_span(model, context):
    text = " ".join(map(str, range(60)))
    for seed in range(30):
        span = span_of_text(model, text, 0, 6, context, seed)
        assert model.codec.decode(span.tokens) in text
        assert "".join(span.shown[1:-1]) == model.codec.decode(span.tokens[span.first : span.last])
        if context in (0, 3):
            assert max(span.first, len(span.tokens) - span.last) == context + 1
        else:
            assert len(span.tokens) == 64


def test_a_character_of_several_tokens_is_shown_whole(model):
    assert span_of_text(model, "😀é", 0, 6, None, 0).shown == ["", "", "", "", "😀", "", "é", ""]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeff  one \r\n\r\ntwo\u2028three"),
        ("a.JSONL", '"  one"\n{"text": "two\\u2028three"}\n'),
        ("a.txt", '{"text": "  one", "id": 1}\r\n{"text": "two\u2028three"}'),
    ],
)
def test_files_of_texts(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_texts(tmp_path / name) == ["  one", "two\u2028three"]


def test_an_interrupted_run_resumes_and_may_grow(model, tmp_path, monkeypatch):
    measured, measure = [], splitting.measure_span

    def run(texts, decoders):
        return split_texts(model, texts, decoders, span=4, steps=2, out_dir=tmp_path)

    def spy(model, span, contenders, *rest):
        measured.append((span.number, len(contenders)))
        if len(measured) == 2:
            raise KeyboardInterrupt
        return measure(model, span, contenders, *rest)

    monkeypatch.setattr(splitting, "measure_span", spy)
    with pytest.raises(KeyboardInterrupt):
        run(TEXTS, "uniform")
    with (tmp_path / "split.jsonl").open("a") as file:
        file.write('{"kind": "co')
    resumed = run([*TEXTS, "one more text"], ["uniform", "ar"])
    assert measured[2:] == [(0, 1), (2, 2), (3, 2)]
    fresh = split_texts(model, [*TEXTS, "one more text"], ["uniform", "ar"], span=4, steps=2)
    for other in (resumed, Split.read(tmp_path)):
        assert other.per_text()["parallel_nll"].to_list() == pytest.approx(fresh.per_text()["parallel_nll"].to_list())


def test_another_run_is_refused_and_nothing_is_lost(model, tmp_path):
    shutil.copy(ROOT / "examples/outside_in.py", plugin := tmp_path / "mine.py")
    given = {"model": model, "texts": TEXTS, "decoders": f"{plugin}:OutsideIn", "span": 4, "out_dir": tmp_path}
    split_texts(**given)
    stored = (tmp_path / "split.jsonl").read_bytes()
    other = ul.load_model(save_masked_lm(tmp_path / "other", context=64, seed=1))
    changes = {"span was 4": {"span": 5}, "text 1": {"texts": TEXTS[::-1]}, "weights": {"model": other}}
    changes["text 2"] = {"texts": [TEXTS[0], "a text that was skipped", TEXTS[2]]}
    changes["text 3"] = {"texts": [*TEXTS[:2], "no"]}
    for reason, change in changes.items():
        with pytest.raises(ul.InputError, match=reason):
            split_texts(**given | change)
    table = tmp_path / "split.csv"
    table.write_text(noted := table.read_text().replace("\n", ",note\n"))
    with pytest.raises(ul.InputError, match="added column 'note'"):
        split_texts(**given | {"decoders": "ar"})
    assert table.read_text() == noted
    table.unlink()
    plugin.write_text(plugin.read_text() + "\nCHANGED = True\n")
    with pytest.raises(ul.InputError, match="OutsideIn has changed"):
        split_texts(**given)
    assert (tmp_path / "split.jsonl").read_bytes() == stored


def as_version_1(folder):
    """Without what release 0.2.0 did not store."""
    path = folder / "split.jsonl"
    records = [json.loads(line) | {"format_version": 1} for line in path.read_text().splitlines()]
    for record in records:
        for key in ("attention_block", "cache", "cached"):
            record.pop(key, None)
        if record.get("source"):
            record["source"] = record["source"].split()[0]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path.read_bytes()


def test_a_block_causal_model_is_scored_as_it_decodes(tmp_path):
    save_qwen(tmp_path / "model", "sdar", "<|MASK|>")
    model, out = ul.load_model(tmp_path / "model"), tmp_path / "out"
    span, decoder = span_of_text(model, TEXTS[0], 0, 10, None, 0), ul.load_decoder("halton", 6)
    canvas = span.canvas(model.mask_id)
    given = {"model": model, "texts": TEXTS[0], "decoders": "halton", "span": 10, "steps": 6, "out_dir": out}
    nll = split_texts(**given).summary()["parallel_nll"][0]
    cost = json.loads((out / "split.jsonl").read_text().splitlines()[-1])
    assert cost["step"] == ul.decode(model, decoder, canvas=canvas).reveal_step[0, span.first : span.last].tolist()
    bare = token_costs(model, decoder, canvas[None], span.tokens[None], 0, 8)
    assert nll == pytest.approx(bare.parallel.sum(), abs=1e-3)
    stored = as_version_1(out)
    assert Split.read(out).summary()["parallel_nll"][0] == nll
    with pytest.raises(ul.InputError, match="own blocks"):
        split_texts(**given | {"steps": 5})
    assert (out / "split.jsonl").read_bytes() == stored


def test_a_users_schedule_does_not_resume_from_costs_that_another_inverse_drew(model, tmp_path):
    given = {"model": model, "texts": TEXTS, "span": 4, "out_dir": tmp_path}
    split_texts(**given, decoders=["ar", comb := f"{ROOT}/examples/comb.py:Comb"])
    as_version_1(tmp_path)
    with pytest.raises(ul.InputError, match="Comb has changed"):
        split_texts(**given, decoders=comb)
    assert len(split_texts(**given, decoders="ar").summary()) == 1


def test_the_command_prints_and_draws_and_goes_into_the_report(cli, command, model):
    command = (*command, "--decoder", "confidence", "--decoder", "ar", "--steps", 2, 3, "--refill", "--out-dir", "out")
    printed = json.loads(cli(*command, "--json"))
    rows = split_texts(model, TEXTS, ["confidence", "ar"], span=6, steps=[2, 3], refill=True).summary().to_dicts()
    assert printed["results"] == rows
    assert rows[0].items() <= printed.items()
    assert (printed["skipped"], len(printed["differences"])) == (1, 3)
    assert f"{printed['parallel_nll']:.2f} ± {printed['parallel_nll_se']:.2f}" in cli(*command)
    cli("report", "out")
    for name in ("split.html", "report.html"):
        page = Path("out", name).read_text(encoding="utf-8")
        assert page.count('class="token"') == 2 * 3 * 6
        assert f"{printed['serial_nll']:.2f}" in page
        assert "alert(1)</script>" not in page


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (("--steps", 0), "steps is 0"),
        (("--context", -1), "context is -1"),
        (("--limit", 0), "limit is 0"),
        (("--out-dir", "texts.txt"), "not a folder"),
    ],
)
def test_the_commands_refusals(refusal, command, flags, reason):
    assert reason in refusal(*command, *flags)


def test_refusals_of_texts(model, tmp_path):
    for texts, span, reason in [(TEXTS, 60, "no text is long"), (TEXTS, 63, "holds 62"), ([], 2, "there is no text")]:
        with pytest.raises(ul.InputError, match=reason):
            split_texts(model, texts, span=span)
    (tmp_path / "a.jsonl").write_text('"fine"\n\n{"code": "x"}')
    with pytest.raises(ul.InputError, match=r"line 3.*--field"):
        read_texts(tmp_path / "a.jsonl")


def test_the_cache_cost_is_the_cached_loops_likelihood_less_the_plain_ones(model):
    ids = np.array([model.codec.tokenizer(TEXTS[0])["input_ids"]])
    canvas = np.where(np.isin(np.arange(ids.shape[1]), [0, ids.shape[1] - 1]), ids, model.mask_id)
    # Its steps do not depend on the logits.
    decoder = ul.load_decoder("halton:block=5", 9)
    plain = token_costs(model, decoder, canvas, ids, 0, 8).parallel.sum()
    for cache in ("prefix", "dual"):
        cached = token_costs(model.cached(cache), decoder, canvas, ids, 0, 8).parallel.sum()
        (row,) = split_texts(model, TEXTS[0], decoder, span=ids.shape[1] - 2, cache=cache).summary().to_dicts()
        assert abs(cached - plain) > 0.01
        assert (row["parallel_nll"], row["cache_cost"]) == pytest.approx((plain, cached - plain), abs=1e-3)


def test_the_cache_cost_is_printed_and_stored(command, capsys):
    arguments = [*map(str, command), "--cache", "dual", "--out-dir", "out"]
    main([*arguments, "--json"])
    cost = json.loads(capsys.readouterr().out)["cache_cost"]
    main(arguments)
    for shown in (capsys.readouterr().out, Path("out/split.html").read_text()):
        assert "cache_cost" in shown
        assert f"{cost:z.2f} ±" in shown
    assert SUMMARY.read(Path("out/split.csv"))[0]["cache_cost"] == pytest.approx(cost)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_table_agrees_with_its_journal(version):
    folder = ROOT / f"tests/samples/split_v{version}"
    for stored, row in zip(SUMMARY.read(folder / "split.csv"), Split.read(folder).summary().to_dicts(), strict=True):
        assert stored == pytest.approx(row | {"format_version": version})
        assert (row["cache_cost"] is None) == (version == 1 or row["decoder"] == "llada")
        assert (row["output_nll"] is None) == (version == 1)


def test_version_1_opens_and_a_later_one_is_refused(tmp_path):
    stored = Split.read(SAMPLE)
    assert list(stored.costs) == [("confidence", 2), ("eb:gamma=3", None)]
    assert stored.summary()["parallel_nll"].to_list() == pytest.approx([3.3338, 2.9991], abs=1e-3)
    later = (SAMPLE / "split.jsonl").read_text().replace('"format_version": 1', '"format_version": 99')
    (tmp_path / "split.jsonl").write_text(later)
    with pytest.raises(ul.InputError, match="upgrade"):
        Split.read(tmp_path)
