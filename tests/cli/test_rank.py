import json

import pytest

import unmasklab as ul

RANK = ["--order", 2, "--length", 8, "--prompts", "span:6", "--steps", 2, "--samples", 40, "--workers", 1]


@pytest.mark.filterwarnings("ignore:.*Not ranked")
def test_rank_orders_the_cells_that_it_stores(cli, tmp_path):
    (tmp_path / "my notes.txt").write_text("the cat sat on the mat, and the rat ate the hat\n" * 20)
    arguments = "rank", tmp_path / "my notes.txt", *RANK, "--out-dir", tmp_path, "--decoder", "halton:block=3"
    lines = json.loads(cli(*arguments, "--json"))["ranking"]
    table = ul.read_results(tmp_path).filter(sampler="categorical")
    stored = {row["decoder"]: row for row in table.filter(seed=0).to_dicts()}
    assert {spec.partition(":")[0] for spec in table.filter(seed=1)["decoder"]} == {"eb", "bisect", "threshold"}
    ranked = [line for line in lines if line["nats_rank"]]
    assert {"confidence", "halton", "halton:block=3"} <= {line["decoder"] for line in ranked}
    assert [line["nats"] for line in ranked] == sorted(stored[line["decoder"]]["sampling_error"] for line in ranked)
    assert max(line["nfe"] for line in ranked) <= 2
    (serial,) = (line for line in lines if line["decoder"] == "ar")
    assert (serial["nats"], serial["nats_rank"], serial["nfe"]) == (0, None, 6)
    assert serial["not_ranked"] == "needs 6 canvases"
    printed = cli(*arguments, "--cost", "steps")
    assert "within 2 steps" in printed
    assert "ar needs 6 steps" in printed
    assert ul.figures.ranking(tmp_path, 2, sampler="greedy")["score"].unique().to_list() == ["prob"]
    assert ul.figures.likelihood(tmp_path).axes[0].get_ylabel().startswith("mean ln p")


@pytest.mark.parametrize(("content", "message"), [(b"", "empty|no "), (b"\xff\xfe", "not UTF-8")])
def test_a_file_without_text_is_refused(refusal, tmp_path, content, message):
    (tmp_path / "notes.txt").write_bytes(content)
    assert any(words in refusal("rank", tmp_path / "notes.txt") for words in message.split("|"))
