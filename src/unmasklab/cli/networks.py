"""Commands on a config in the study's format."""

from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from unmasklab.cli import flags
from unmasklab.cli.printing import notice, print_json, print_line, print_table
from unmasklab.core.errors import needs_extra

if TYPE_CHECKING:
    from unmasklab.bench.cell import Cell
    from unmasklab.bench.table import Row
    from unmasklab.training.config import Config

OUTPUTS = Path("outputs")
EXAMPLES = 3
EVAL_COLUMNS = ("prompts", "length", "rule1", "rule2", "both", "format", "accuracy")
#: For a weighted target.
SCORE_COLUMNS = ("log_prob", "log_prob_exact")


def train(*, config: Path, out_dir: flags.Outputs = OUTPUTS, seed: flags.OtherSeed = None, json: bool = False) -> None:
    """Train a network on a target. Run it again to resume.

    Parameters
    ----------
    config
        A YAML file such as configs/config.yaml.
    json
        Print one JSON object, with the last evaluation.
    """
    settings = read_config(config, seed)
    with needs_extra("train"):
        from unmasklab.training.trainer import train
    from unmasklab.training.config import LAST_CHECKPOINT

    def announce(row: "Row") -> None:
        shown = ("accuracy", *SCORE_COLUMNS) if "log_prob" in row else ("rule1", "rule2", "both", "format")
        measures = ", ".join(f"{name} {row[name]:.3f}" for name in ("loss", *shown) if row[name] is not None)
        (notice if json else print_line)(f"epoch {row['epoch']}: {measures}, {row['distinct']} distinct")

    start = perf_counter()
    last = train(settings, out_dir, announce)[-1]
    seconds, checkpoint = perf_counter() - start, settings.models(out_dir) / LAST_CHECKPOINT
    if json:
        print_json(last | {"checkpoint": str(checkpoint), "seconds": seconds})
    else:
        print_line(f"{checkpoint}: accuracy {last['accuracy']:.3f} at epoch {last['epoch']}, in {seconds:.0f} s")


def eval(
    *,
    config: Path,
    checkpoint: flags.CheckpointFile = None,
    out_dir: flags.Outputs = OUTPUTS,
    seed: flags.OtherSeed = None,
    save: bool = False,
    json: bool = False,
) -> None:
    """Measure a network, or the oracle, on the config's prompt sets and lengths.

    Parameters
    ----------
    config
        A YAML file such as configs/config.yaml.
    save
        Keep the results beside the experiment's figures, as eval-DIGEST.json.
    json
        Print one JSON object, with a row for each prompt set and length under "results".
    """
    from unmasklab.runtime.outputs import check_writable
    from unmasklab.training.evaluation import examine
    from unmasklab.training.records import save_evaluation
    from unmasklab.training.subject import subject_of

    settings = read_config(config, seed)
    if save:
        check_writable(settings.figures(out_dir), folder=True)
    subject = subject_of(settings, out_dir, checkpoint)
    rows = examine(subject)
    if json:
        print_json({"results": rows})
    else:
        _print_scores(rows)
    if save:
        notice(f"saved {save_evaluation(subject, rows, settings.figures(out_dir))}")


def prompt_set_named(prompts: str | None) -> str | None:
    if prompts is None:
        return None
    from unmasklab.oracle.prompts import PROMPT_SETS

    name = prompts.strip().lower()
    return name if name in PROMPT_SETS else None


def sample_prompt_set(cell: "Cell", name: str, *, show: bool, json: bool) -> None:
    """`sample` on a prompt set. It gives the rates that `eval` does, since p can't complete every such prompt."""
    from unmasklab.cli.trace import trace
    from unmasklab.training import evaluation

    cell, row, run = evaluation.sample_prompt_set(cell, name)
    if name == "ood" and cell.denoiser == "oracle":
        notice("the oracle has no completion of an ood prompt, so every sample is a dead end; give --checkpoint")
    if json:
        print_json(cell.columns() | row)
    else:
        print_line(f"{cell}, prompts {name}")
        _print_scores([row])
        for start, tokens in zip(run.prompts[:EXAMPLES], run.tokens, strict=False):
            print_line(
                " → ".join("".join(cell.oracle().grammar.vocabulary.marks(part[1:])) for part in (start, tokens))
            )
    if show:
        (notice if json else print_line)("\n" + "\n".join(trace(cell.oracle(), run)))


def _print_scores(rows: list["Row"]) -> None:
    scores = SCORE_COLUMNS if "log_prob" in rows[0] else ()
    lines = ([*map(row.get, EVAL_COLUMNS), _interval(row), *map(row.get, scores)] for row in rows)
    print_table((*EVAL_COLUMNS, "95%", *scores), lines)
    if any(row["prompts"] == "ood" for row in rows):
        print_line("ood prompts break rule 2, so their score, and its interval, is rule 1's.")


def _interval(row: "Row") -> str:
    score = "rule1" if row["prompts"] == "ood" else "accuracy"
    return f"{row[score + '_low']:.2f}–{row[score + '_high']:.2f}"


def investigate(
    *,
    config: Path,
    checkpoint: flags.CheckpointFile = None,
    out_dir: flags.Outputs = OUTPUTS,
    seed: flags.OtherSeed = None,
    json: flags.Json = False,
) -> None:
    """Write a page that says whose fault a network's failures are: its own, or the sampler's.

    Parameters
    ----------
    config
        A YAML file such as configs/config_investigation.yaml.
    """
    from unmasklab.report.investigation import write_investigation
    from unmasklab.runtime.outputs import check_writable
    from unmasklab.training.investigate import investigate

    settings = read_config(config, seed, prompted=False)
    check_writable(settings.figures(out_dir), folder=True)
    findings = investigate(settings, out_dir, checkpoint)
    page = write_investigation(findings, settings.figures(out_dir))
    if json:
        print_json(findings.summary | {"page": str(page)})
    else:
        print_table(("measure", "value"), findings.summary.items())
        print_line(f"{page}: the investigation")


def read_config(path: Path, seed: int | None = None, *, prompted: bool = True) -> "Config":
    from unmasklab.oracle.prompts import PROMPT_SETS
    from unmasklab.training.config import load_config

    config = load_config(path)
    for line in config.notices():
        notice(f"{path}: {line}")
    first, *others = config.evaluation.eval_dataset
    if not prompted and (others or first in PROMPT_SETS[1:]):
        start = "a blank canvas" if first in PROMPT_SETS else first
        notice(f"{path}: evaluation.eval_dataset is for train and eval; this command starts from {start}")
    return config if seed is None else config.reseeded(seed)
