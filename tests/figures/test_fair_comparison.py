"""A user's decoder is chosen, ranked, named and drawn as the Gaussian is."""

from itertools import combinations, permutations

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from matplotlib.text import Text

import unmasklab as ul
from unmasklab.bench.profiles import read_profile
from unmasklab.figures.labels import LineLabels
from unmasklab.figures.panels import arrange
from unmasklab.figures.series import series_columns
from unmasklab.figures.style import grid_figure, styled
from unmasklab.harness.humaneval.figures import paired_differences, pass_against_nfe
from unmasklab.report.drawings import plan_drawings

pytestmark = pytest.mark.filterwarnings("ignore:.*tie rule")
GRID = {"grammar": "L4", "length": 8, "steps": 4, "samples": 20}
RAMP = """
import numpy as np
import unmasklab as ul

class Ramp(ul.Schedule):
    width: float = 1
    def masked_probability(self, t, slot, slots):
        return t ** (1 + self.width * slot / slots)
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The plug-in's file is gone, so nothing here can have run it."""
    (file := tmp_path_factory.mktemp("secret") / "ramp.py").write_text(RAMP)
    decoders = [f"{file}:Ramp:width=1", f"{file}:Ramp:width=4", "gaussian:sigma=20", "uniform"]
    frame = ul.sweep(GRID | {"decoders": decoders, "seeds": [0, 1]})
    file.unlink()
    return frame


@pytest.mark.parametrize("spec", ["gaussian:sigma=", "remdm:eta=", "a/ramp.py:Ramp:width=", "python:Ramp:width="])
def test_one_rule_chooses_every_decoders_setting(results, spec):
    counts = {(0.25, 0): 18, (0.5, 0): 12, (0.25, 1): 8, (0.5, 1): 10}
    base = results.row(0, named=True) | {"collapsed": False}
    rows = [
        base | {"decoder": f"{spec}{value}", "seed": seed, "valid": valid, "accuracy": valid / 20}
        for (value, seed), valid in counts.items()
    ]
    assert ul.figures.ranking(rows).select("decoder", "value", "flattered").rows() == [(f"{spec}0.5", 0.6, False)]
    with pytest.warns(UserWarning, match="No seed is held out"):
        assert ul.figures.ranking(rows[:2]).select("value", "flattered").rows() == [(0.9, True)]
    with pytest.warns(UserWarning, match="No seed is held out"):
        assert r"\star" in ul.figures.latex(rows[:2])


def test_a_decoder_over_the_budget_is_named_and_ranked_at_equal_steps(results):
    results = results.with_columns(nfe=pl.when(decoder="gaussian:sigma=20").then(4.04).otherwise("nfe"))
    with pytest.warns(UserWarning, match='gaussian needs 4.04 canvases.*cost="steps"'):
        assert set(ul.figures.ranking(results, 4)["name"]) == {"Ramp", "uniform"}
    with pytest.warns(UserWarning, match="Not ranked"):
        assert r"gaussian & \emph{needs 4.04 canvases}" in ul.figures.latex(results, budgets=[4])
    assert set(ul.figures.ranking(results, 4, "steps")["name"]) == {"Ramp", "uniform", "gaussian"}


def test_the_table_has_fixed_rows_one_best_and_no_path(results, tmp_path):
    (path := tmp_path / "table.tex").write_text(
        "% Each entry: the score, half its 95% interval, and (canvases / rounds).\n"
    )
    text = ul.figures.latex(results, path)
    assert text == ul.figures.latex(results.reverse(), path)
    assert [line.split()[0] for line in text.splitlines() if r"\pm" in line] == ["uniform", "gaussian", "Ramp"]
    best = ul.figures.ranking(results, 4, "steps").filter(rank=1)["value"]
    assert text.count(r"\mathbf") == text.count(rf"\mathbf{{{best[0]:.3f}}}") == len(best)
    assert r"$\sigma$=20" in text
    assert "/" not in text


def test_a_users_schedule_is_in_every_figure_that_the_gaussian_is(results):
    shown = {}
    for drawing in plan_drawings(arrange(results.to_dicts())):
        figure = drawing.kind.draw(drawing.panels)
        shown[drawing.name] = " ".join(text.get_text() for text in figure.findobj(Text))
        if drawing.name == "masking_profiles_Ramp":
            assert figure.axes[1].lines[4].get_ydata() == pytest.approx(0.5 ** (1 + 4 * np.arange(10) / 10), abs=0.002)
    assert not any("secret" in text for text in shown.values())
    # The map of the best names only winners.
    del shown["best_decoders"]
    assert sum("Ramp" in text for text in shown.values()) == sum("gaussian" in text for text in shown.values()) > 8
    with pytest.raises(ul.InputError, match="empty that column"):
        read_profile("edited", 10)


def test_classes_of_one_name_stay_apart():
    specs = ["a.py:Ramp:width=1", "b.py:Ramp", "python:uniform", "a.py:Ramp:mode=x", "a.py:Ramp:block=2"]
    columns = series_columns(specs)
    assert [columns[spec]["series"] for spec in specs] == ["Ramp", "Ramp (2)", "uniform (2)", "Ramp", "Ramp:block=2"]


def test_an_ablation_is_no_setting_of_its_decoder():
    specs = ["wino:back=0", "wino:back=0.5", "wino", "edit:overwrite=1", "edit:overwrite=0.5"]
    columns = series_columns(specs)
    assert [columns[spec]["series"] for spec in specs] == ["wino:back=0", "wino", "wino", "edit:overwrite=1", "edit"]


def test_a_users_schedules_never_share_a_colour(results):
    names = ["Floor", "Plateau", "Back", "Comb", "Ramp", "Cosine", "Wave"]
    figure = ul.figures.accuracy([results.row(0, named=True) | {"decoder": f"python:{name}"} for name in names])
    assert len({text.get_color() for text in figure.axes[0].texts}) == len(names)


def test_no_pointer_runs_through_another_name():
    with styled():
        figure, (ax,) = grid_figure(1)
        labels = LineLabels(ax)
        for shift, name in enumerate(["uniform", "gaussian", "Comb", "Plateau", "Floor"]):
            labels.add(ax.plot([0, 1, 2], np.array([0, 0.3, 1]) + shift / 100)[0], name)
    figure.draw_without_rendering()
    for one, other in permutations(ax.texts, 2):
        assert not one.arrow_patch.get_path().intersects_bbox(Text.get_window_extent(other), filled=False)


def test_a_code_benchmarks_figures_fit_the_text_and_name_no_path():
    row = {"k": 1, "nfe": 4, "rounds": 4, "steps": 4, "sampler": "greedy", "decoder": "/secret/ramp.py:Ramp:sigma=2"}
    row |= {tests + end: 0.5 for tests in ("base", "plus") for end in ("", "_low", "_high")}
    pair = row | {"other_decoder": "uniform", "other_steps": 4}
    for figure in (pass_against_nfe([row]), paired_differences([pair])):
        shown = " ".join(text.get_text() for text in figure.findobj(Text))
        assert (figure.get_figwidth(), "secret" in shown, "Ramp σ=2" in shown) == (5.5, False, True)


@pytest.mark.parametrize("prompts", ["ood", "limited"])
def test_a_sweep_says_which_commands_take_a_prompt_set(prompts):
    with pytest.raises(ul.InputError, match=f"sample --prompts {prompts}"):
        ul.sweep(GRID | {"decoder": "uniform", "prompts": prompts})


def test_a_crowded_figure_names_a_few_lines_apart_and_lists_the_rest():
    decoders = ["uniform", "random", "confidence", "entropy", "margin", "halton", "spaced", "maskgit", "llada", "ar"]
    figure = ul.figures.nats(ul.sweep(GRID | {"decoders": decoders, "steps": [2, 4]}))
    figure.draw_without_rendering()
    names, note = figure.axes[0].texts, figure.legends[0].get_title().get_text()
    assert 2 <= len(names) <= 5
    assert all(name in note or name in [text.get_text() for text in names] for name in decoders)
    assert not any(one.overlaps(other) for one, other in combinations(map(Text.get_window_extent, names), 2))


def test_where_every_string_is_valid_the_two_errors_are_drawn_apart():
    grid = {"grammar": f"ngram:file={ROOT}/examples/texts.txt,order=2", "length": 6, "prompts": "span:3"}
    frame = ul.sweep(grid | {"decoder": "uniform", "steps": 2, "denoiser": "oracle:noise=0.5", "samples": 20})
    drawn = {ax.get_ylabel(): ax.lines[0].get_ydata()[0] for ax in ul.figures.accuracy(frame).axes}
    assert drawn == {f"{name} error, nats": frame[f"{name}_error"][0] for name in ("sampling", "learning")}
    assert f"{frame['sampling_error'][0]:.3f} + {frame['learning_error'][0]:.3f}" in ul.figures.latex(frame)
