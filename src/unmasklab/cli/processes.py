"""The command that compares masked with uniform-state diffusion."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unmasklab.cli import flags
from unmasklab.cli.printing import print_json, print_line, print_table

if TYPE_CHECKING:
    from unmasklab.bench.table import Row
    from unmasklab.study.processes import Contest

FIGURE_FILE = "processes.png"
PRINTED_BUDGETS = (4, 16, 64)
_DIVERSITY = ("accuracy", "nfe_all", "distinct", "distinct_exact", "marginal_tv", "marginal_tv_floor", "tv_at_least")


def processes(
    *,
    out_dir: Path = Path("results", "processes"),
    samples: int = 500,
    workers: flags.Workers = None,
    json: flags.Json = False,
) -> None:
    """Find out which breaks syntax less at equal passes, on the study's six grammars. Run it again to resume.

    Parameters
    ----------
    out_dir
        Where results.csv and processes.png go.
    samples
        How many samples each cell has.
    """
    from unmasklab.bench.sweep import sweep
    from unmasklab.figures.pictures import MARKED_PICTURE, figure_file
    from unmasklab.oracle.uniform_state import CAVEAT
    from unmasklab.study.process_figure import process_figure
    from unmasklab.study.processes import BUDGETS, contests, process_cells, verdicts

    figure = out_dir / FIGURE_FILE
    MARKED_PICTURE.check(figure)
    found = contests(sweep(process_cells(samples), out_dir, workers, with_tv=True).rows)
    MARKED_PICTURE.write(figure, figure_file(partial(process_figure, found)))
    accuracies, diversities = _accuracies(found), _diversities(found)
    if json:
        tables = {"accuracy": accuracies, "diversity": diversities}
        print_json({**tables, "verdicts": verdicts(found), "caveat": CAVEAT, "figure": str(figure)})
        return
    print_line("Accuracy within a number of passes:")
    printed = [line for line in accuracies if line["passes"] in PRINTED_BUDGETS]
    _print_lines([line | {"best is": line["best is"].partition(":")[0]} for line in printed])
    print_line("Validity and diversity of renoise, as DiffusionGemma runs it and at temperature 1:")
    _print_lines(diversities)
    print_line(
        f"A case is a grammar and a budget of {', '.join(map(str, BUDGETS))} passes. Others are within the noise."
    )
    print_line("\n".join([*verdicts(found), CAVEAT, f"{figure}: the figure"]))


def _accuracies(found: Sequence["Contest"]) -> list["Row"]:
    from unmasklab.study.processes import BEST, BUDGETS, CONTENDERS

    return [
        {"grammar": contest.label, "passes": budget}
        | {name: contest.within(name, budget)["accuracy"] for name in CONTENDERS}
        | {"best is": contest.within(BEST, budget)["decoder"]}
        for contest in found
        for budget in BUDGETS
    ]


def _diversities(found: Sequence["Contest"]) -> list["Row"]:
    return [
        {"grammar": contest.label, "decoder": row["decoder"]} | {column: row[column] for column in _DIVERSITY}
        for contest in found
        for row in (contest.renoise, contest.uncooled)
    ]


def _print_lines(lines: Sequence[dict[str, Any]]) -> None:
    print_table(list(lines[0]), (list(line.values()) for line in lines))
