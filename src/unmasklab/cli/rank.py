"""The decoders, ranked on a user's own text."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from unmasklab.cli import flags
from unmasklab.cli.printing import notice, number, print_json, print_line, print_table
from unmasklab.runtime.outputs import check_writable
from unmasklab.runtime.progress import progress_bar

if TYPE_CHECKING:
    from unmasklab.figures.panels import Panel
    from unmasklab.figures.rankings import Standing

#: Those without a step budget come in several settings, of which the best that keeps to the budget is ranked.
FIELD = (
    *("uniform", "random", "confidence", "llada", "entropy", "margin", "halton", "spaced", "maskgit", "klass"),
    *("remdm", "dus", "eb:gamma=2", "eb:gamma=8", "bisect:gamma=2", "bisect:gamma=8"),
    *("threshold:theta=0.15", "threshold:theta=0.3", "ar"),
)


def rank(
    file: Path,
    *,
    by: Literal["characters", "words", "python"] | None = None,
    order: int | None = None,
    vocab: int | None = None,
    length: int = 20,
    prompts: str = "span:8-16",
    steps: int = 4,
    cost: Literal["passes", "steps", "rounds"] = "passes",
    decoder: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    denoiser: str = "oracle",
    couple: flags.Couple = None,
    samples: int = 128,
    seed: int = 0,
    out_dir: Path | None = None,
    workers: flags.Workers = None,
    json: flags.Json = False,
) -> None:
    """Rank the decoders on your own text: fit an n-gram to it, and let each refill spans in a few passes.

    Parameters
    ----------
    file
        Any UTF-8 text or code.
    by
        What a symbol is. By default a kind of Python token for a .py file, and else a character.
    order
        The n of the n-gram. By default 2 for words, and else 3.
    vocab
        The most symbols; rarer ones become one unknown symbol. By default 200 words, or 32 of the others.
    length
        The symbols on the canvas.
    prompts
        What is given of each draw: span:8-16 hides that many neighbours, and "canvas:" gives nothing.
    steps
        The budget: a decoder is ranked if it costs no more than this, on average.
    cost
        What the budget counts. A schedule such as gaussian may take one pass more than its steps.
    decoder
        Decoders to add to the built-in ones, such as mine.py:Mine.
    denoiser
        An imperfect oracle, such as oracle:noise=0.5.
    samples
        How many spans each decoder refills.
    seed
        The seed of the spans and of every draw. The next seed chooses among a decoder's settings.
    out_dir
        Keep results.csv here, for `report`.
    """
    from unmasklab.bench.grid import Grid, cells_of
    from unmasklab.bench.sweep import sweep
    from unmasklab.core.specs import spell_spec
    from unmasklab.decoders.specs import load_decoder
    from unmasklab.figures.panels import SAMPLERS, arrange
    from unmasklab.figures.series import series_columns

    if out_dir:
        check_writable(out_dir, folder=True)
    unit = by or ("python" if file.suffix == ".py" else "characters")
    usual_order, usual_vocab = (2, 200) if unit == "words" else (3, 32)
    order, vocab = usual_order if order is None else order, usual_vocab if vocab is None else vocab
    left_out = [spec for spec in FIELD if couple and load_decoder(spec, steps).looks_at_draws()]
    if left_out:
        notice(f"left out, since their draws cannot be coupled: {', '.join(left_out)}")
    field = [spec for spec in FIELD if spec not in left_out]
    if couple:
        # From the left, all slots of a step are neighbours, which only a coupled draw turns to account.
        field.append("left")
    grid = Grid(
        grammars=[spell_spec("ngram", {"file": file, "order": order, "by": unit, "vocab": vocab})],
        lengths=[length],
        prompts=[prompts],
        denoisers=[denoiser],
        decoders=[*field, *(decoder or ())],
        steps=[steps],
        samplers=list(SAMPLERS),
        couples=[couple],
        samples=samples,
        seeds=[seed],
    )
    with progress_bar("fitting the n-gram", None):
        cells = cells_of([grid])
    series = {spec: columns["series"] for spec, columns in series_columns(cell.decoder for cell in cells).items()}
    settings = Counter(series.values())
    choosing = [cell.changed(seed=seed + 1).checked() for cell in cells if settings[series[cell.decoder]] > 1]
    (panel,) = arrange(sweep(choosing + cells, out_dir, workers, with_tv=True).rows)
    _show(panel, steps, "nfe" if cost == "passes" else cost, json)


def _show(panel: "Panel", budget: int, cost: str, json: bool) -> None:
    from unmasklab.bench.scores import LOG_PROB, NATS
    from unmasklab.figures.rankings import UNITS, left_out, left_out_notice, standings, warnings_of

    by_nats, by_greedy = standings(panel, NATS, budget, cost), standings(panel, LOG_PROB, budget, cost, "greedy")
    reasons = left_out(panel, NATS, budget, cost)
    lines = [
        _line(panel, series, by_nats, by_greedy) | {"not_ranked": reasons.get(series)} for series in panel.series()
    ]
    lines.sort(key=lambda line: (line["nats_rank"] or inf, line["greedy_rank"] or inf, line["nfe"] or inf))
    drawn, greedy = (panel.select(sampler=sampler)[0] for sampler in ("categorical", "greedy"))
    references = {"log_prob_exact": drawn["log_prob_exact"], "log_prob_best": greedy["log_prob_best"]}
    for warning in warnings_of([by_nats]):
        notice(warning)
    if json:
        print_json({"target": panel.name, "budget": budget, "cost": cost, **references, "ranking": lines})
        return
    print_line(f"{panel.name}, {drawn['samples']} samples")
    errors = {"nats": "nats"}
    if len(panel.errors) > 1:
        errors |= {"sampling_error": "sampling", "learning_error": "learning"}
    heads = "decoder", *errors.values(), "rank", "TV ≥", "ln p", "greedy", "rank", "nfe", "rounds"
    print_table(heads, (_in_words(line, list(errors)) for line in lines))
    print_line(
        "nats: the error of categorical sampling, which is 0 for an exact decoder.\n"
        "TV ≥: tv_at_least, a 95% lower bound on the samples' total variation from the target; 0 proves nothing.\n"
        f"ln p: the samples' mean log probability; an exact sampler gives {number(references['log_prob_exact'])}.\n"
        f"greedy: the same for the greedy output; the best possible is {number(references['log_prob_best'])}.\n"
        f"rank: among those within {budget} {UNITS[cost]}; a range has the ranks within the noise."
    )
    if reasons:
        would_fit = reasons.keys() - left_out(panel, NATS, budget, "steps").keys()
        print_line(left_out_notice(reasons) + (" To compare at equal steps, give --cost steps." if would_fit else ""))


def _line(
    panel: "Panel", series: str, by_nats: Sequence["Standing"], by_greedy: Sequence["Standing"]
) -> dict[str, Any]:
    """A series' ranked cell, or its cheapest where none is ranked."""
    from unmasklab.bench.scores import NATS
    from unmasklab.figures.panels import cost_of
    from unmasklab.figures.series import display_name, is_users

    line: dict[str, Any] = {}
    specs = []
    for name, ranked in (("nats", by_nats), ("greedy", by_greedy)):
        own = next((standing for standing in ranked if standing.series == series), None)
        level = [other.rank for other in ranked if own and other.series in (series, *own.level_with)]
        line |= {f"{name}_rank": own and own.rank, f"{name}_ranks_within_noise": own and [min(level), max(level)]}
        specs.append(own and own.row["decoder"])
    cheapest = min(panel.select(series=series), key=cost_of)["decoder"]
    (drawn,) = panel.select(decoder=specs[0] or cheapest, sampler="categorical")
    (greedy,) = panel.select(decoder=specs[1] or cheapest, sampler="greedy")
    return {
        **{name: drawn[name] for name in ("decoder", "nfe", "rounds", "log_prob", "sampling_error", "learning_error")},
        "name": display_name(drawn) if is_users(drawn) else drawn["decoder"],
        "nats": NATS.value(drawn),
        "tv_at_least": drawn["tv_at_least"],
        **{f"greedy_{name}": greedy[name] for name in ("decoder", "log_prob", "prob")},
        **line,
    }


def _in_words(line: dict[str, Any], errors: Sequence[str]) -> list[object]:
    def place(name: str) -> str | None:
        if line[f"{name}_rank"] is None:
            return None
        first, last = line[f"{name}_ranks_within_noise"]
        return f"{first}–{last}" if first < last else str(first)

    *nats, tv, log_prob, greedy = (
        None if line[name] is None else f"{line[name]:.2f}"
        for name in (*errors, "tv_at_least", "log_prob", "greedy_log_prob")
    )
    costs = [None if line[name] is None else f"{line[name]:.1f}" for name in ("nfe", "rounds")]
    return [line["name"], *nats, place("nats"), tv, log_prob, greedy, place("greedy"), *costs]
