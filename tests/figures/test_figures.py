import io
import warnings

import matplotlib
import polars as pl
import pytest

import unmasklab as ul
from unmasklab.bench.scores import differ
from unmasklab.figures.tables import escaped
from unmasklab.metrics.intervals import wilson

pytestmark = pytest.mark.filterwarnings("ignore:.*(tie rule|Not ranked|No seed is held out)")


@pytest.fixture(scope="module")
def frame():
    decoders = ["ar", "uniform", "random", "speculative:width=8"]
    return ul.sweep({"grammar": "L3", "length": 8, "decoders": decoders, "steps": [2, 4], "samples": 200})


def points(ax):
    return {tuple(point) for line in ax.lines for point in line.get_xydata()}


def test_a_figure_shows_the_frames_numbers_against_both_costs(frame):
    before = dict(matplotlib.rcParams)
    for draw, score in ((ul.figures.accuracy, "accuracy"), (ul.figures.nats, "sampling_error")):
        figure = draw(frame)
        assert [ax.get_xlabel() for ax in figure.axes] == ["canvases (nfe)", "rounds"]
        for ax, cost in zip(figure.axes, ("nfe", "rounds"), strict=True):
            assert set(frame.select(cost, score).rows()) <= points(ax)
    figure.savefig(buffer := io.BytesIO(), format="pdf")
    assert b"/Type3" not in buffer.getvalue()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert dict(matplotlib.rcParams) == before
    assert [ax.get_xlabel() for ax in ul.figures.accuracy(frame, "passes").axes] == ["canvases (nfe)"]
    (ax,) = ul.figures.accuracy(frame.filter(decoder="uniform")).axes
    assert ax.get_xlabel() == "canvases (nfe) = rounds"


def test_a_ranking_keeps_to_its_budget_and_names_the_noise(frame):
    assert set(ul.figures.ranking(frame, 4)["decoder"]) == {"uniform", "random"}
    assert ul.figures.ranking(frame, 4, "rounds")["decoder"][0] == "speculative:width=8"
    best = ul.figures.ranking(frame).select("decoder", "rank", "within_noise_of").rows()[:2]
    assert sorted(best) == [("ar", 1, ["speculative:width=8"]), ("speculative:width=8", 1, ["ar"])]


@pytest.mark.parametrize(
    ("counts", "wanted"), [((56, 70, 48, 80), True), ((5, 56, 0, 29), False), ((6, 7, 2, 7), True)]
)
def test_the_noise_is_judged_as_newcombe_does(counts, wanted):
    one, other = ((hits / trials, *wilson(hits, trials)) for hits, trials in (counts[:2], counts[2:]))
    assert differ(one, other) is differ(other, one) is wanted


def test_a_ranking_warns_where_the_tie_rule_decides():
    grid = {"grammar": "L3", "length": 32, "steps": 8, "decoders": ["llada", "gaussian:sigma=10"]}
    frame = ul.sweep(grid)
    llada = frame.row(0, named=True)
    measured = [llada[column] for column in ("accuracy", "accuracy_ties_right", "accuracy_ties_random")]
    assert measured == pytest.approx([0.29, 0.61, 0.43], abs=0.1)
    with pytest.warns(UserWarning, match="decides the order of llada at T = 8 against gaussian.*ties=right"):
        assert "\\dagger" in ul.figures.latex(frame)
    with warnings.catch_warnings(action="error"):
        ul.figures.ranking(ul.sweep(grid | {"decoders": "llada", "steps": 64, "samples": 100}))


def test_latex_keeps_text_as_text(frame, tmp_path):
    assert escaped(r"[a]_\input{x}%") == r"{[}a{]}\_\textbackslash{}input\{x\}\%"
    text = ul.figures.latex(frame.with_columns(grammar=pl.lit("regex:a&b$")), tmp_path / "new/table.tex")
    assert (tmp_path / "new/table.tex").read_text() == text
    assert r"regex:a\&b\$" in text
    assert r"ar & -- & -- & $\mathbf{1.000} \pm 0.009$ {\scriptsize (9.0)} \\" in text


def test_the_figure_of_decay_follows_one_setting_of_each_decoder():
    denoisers = ["oracle:smoothing=0.1", "oracle", "oracle:smoothing=0.01"]
    frame = ul.sweep(
        {"grammar": "L3", "length": 8, "decoders": ["bisect", "ar"], "denoisers": denoisers, "samples": 100}
    )
    rising = frame.filter(decoder="bisect").sort("denoiser")
    for ax, column in zip(ul.figures.noise(frame).axes, ("accuracy", "nfe"), strict=True):
        (line,) = (line for line in ax.lines if line.get_label() == "bisect")
        assert line.get_ydata().tolist() == rising[column].to_list()
        assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "0.01", "0.1"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: ul.figures.accuracy(frame, "round"), "did you mean 'rounds'"),
        (lambda frame: ul.figures.accuracy(frame, sampler="greedy"), "no greedy cell"),
        (lambda frame: ul.figures.accuracy(frame.drop("valid")), "lack the column 'valid'"),
        (lambda frame: ul.figures.accuracy(3), "no results table"),
        (lambda frame: ul.figures.likelihood(frame), "the score 'prob'"),
        (lambda frame: ul.figures.noise(frame), "no two oracles"),
        (lambda frame: ul.figures.ranking(frame, 1), "within 1 canvases"),
        (lambda frame: ul.figures.nats(pl.concat([frame, frame.with_columns(nfe=1.0)])), "two rows with different"),
    ],
)
def test_bad_input_is_refused(frame, call, message):
    with pytest.raises(ul.InputError, match=message):
        call(frame)


def test_a_mean_over_the_prompts_that_survived_is_neither_drawn_nor_ranked():
    frame = ul.sweep({"grammar": "sudoku:clues=4", "decoders": ["uniform", "ar"], "steps": 1, "samples": 100})
    assert 0 < frame["accuracy"][0] < 1
    assert ul.figures.ranking(frame, by="log_prob")["decoder"].to_list() == ["ar"]
    (ax,) = ul.figures.likelihood(frame).axes
    assert max(y for _, y in points(ax)) == pytest.approx(frame["log_prob_best"][1])


def test_each_setting_is_shown_under_its_own_name():
    decoders, denoisers = ["bisect", "bisect:gamma=auto", "bisect:gamma=0.5"], ["oracle", "oracle:smoothing=0.001"]
    frame = ul.sweep({"grammar": "L3", "length": 16, "decoders": decoders, "denoisers": denoisers, "samples": 50})
    assert [text.get_text() for text in ul.figures.noise(frame).axes[0].texts] == decoders[:2]
    lines = [line for line in ul.figures.latex(frame).splitlines() if line.startswith("bisect &")]
    assert len(lines) == 2
    assert all(r"$\gamma$=0.5" in line or "gamma" not in line for line in lines)


def test_long_names_that_differ_in_the_middle_get_their_own_titles(frame):
    names = [f"ngram:file=notes.txt,order={order},vocab=16,smoothing=0.5" for order in (1, 2)]
    rows = pl.concat(frame.filter(decoder="ar").with_columns(grammar=pl.lit(name)) for name in names)
    assert len({ax.get_title() for ax in ul.figures.nats(rows).axes}) == 2


def test_a_negative_estimate_of_nats_stays_on_its_axis(frame):
    rows = frame.filter(decoder="ar").with_columns(sampling_error=-0.05, learning_error=-0.05)
    assert [ax.get_ylim()[0] < -0.05 for ax in ul.figures.nats(rows).axes] == [True, True]
