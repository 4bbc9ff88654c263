import json
import subprocess
import sys
from math import log

import pytest

import unmasklab as ul
from unmasklab.bench.table import COLUMNS
from unmasklab.metrics.accuracy import judge

SAMPLE = ["sample", "--grammar", "l3", "--length", "16", "--decoder", "gaussian:sigma=2", "--steps", "8"]


def test_sample_gives_the_row_of_the_same_decode_in_python(cli):
    row = json.loads(cli(*SAMPLE, "--seed", 5, "--samples", 200, "--prior", "lengths", "--top-p", 0.9, "--json"))
    oracle = ul.Oracle(ul.load_grammar("aNbN"), 16, "lengths")
    run = ul.decode(oracle, ul.load_decoder("gaussian:sigma=2", 8), samples=200, seed=5, top_p=0.9)
    assert list(row) == list(COLUMNS)
    assert row["valid"] == judge(oracle, run.tokens, run.dead_end).valid.sum()


def test_sample_shows_examples(cli):
    output = cli(*SAMPLE)
    assert "valid     a" in output
    assert "dead end  " in output


@pytest.mark.parametrize("text", ["a_b", "a ? b", "<SOS>a<mask>b", "SOS a MASK b MASK"])
def test_marginals_reads_a_canvas(cli, text):
    answer = json.loads(cli("marginals", "--grammar", "aNbM", "--length", 4, "--canvas", text, "--json"))
    assert answer["canvas"] == [3, 0, 5, 1, 5, 5]
    assert answer["log_count"] == pytest.approx(log(4))
    assert answer["marginals"][2] == [0.5, 0.5, 0, 0, 0, 0]


def test_marginals_prints_rows_or_a_dead_end(cli):
    assert ") 0.6  ( 0.2  [ 0.2" in cli("marginals", "--grammar", "L4", "--length", 4, "--canvas", "(")
    assert "Dead end" in cli("marginals", "--grammar", "L4", "--length", 4, "--canvas", ")")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["marginals", "--grammar", "L3", "--length", "4", "--canvas", "axb"], "foreign token 'x' at character 2"),
        (["marginals", "--grammar", "L3", "--length", "2", "--canvas", "aabb"], "length 2 allows 3"),
        (["marginals", "--grammar", "L3", "--length", "four"], "four"),
        (["marginals", "--grammar", "\x1b[31m", "--length", "4"], "'\\x1b[31m'"),
        ([*SAMPLE, "--sampels", "3"], "--samples"),
        (["smaple"], "sample"),
        (["report", "nowhere"], "cannot read nowhere"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(refusal, arguments, message):
    assert message in refusal(*arguments)


def imported_by(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    )


def test_help_is_light_and_the_core_needs_no_torch():
    assert not {"numba", "torch"} & imported_by("from unmasklab.cli import main; main(['--help'])")
    assert "torch" not in imported_by(f"import unmasklab.report.page; from unmasklab.cli import main; main({SAMPLE})")


def test_every_exported_name_loads():
    assert all(getattr(ul, name) for name in ul.__all__)
