"""The search for a reveal plan."""

from pathlib import Path
from time import perf_counter

from unmasklab.cli import flags
from unmasklab.cli.printing import print_json, print_line
from unmasklab.core.errors import InputError
from unmasklab.runtime.outputs import check_writable

JUDGING_SAMPLES = 5000


def plan(
    *,
    grammar: flags.GrammarSpec,
    length: flags.Length = None,
    steps: int,
    out: Path,
    adaptive: bool = False,
    prior: flags.PriorName = "strings",
    seconds: float = 110,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Search for the reveal plan with the least sampling error. Use it as --decoder plan:file=OUT.

    Parameters
    ----------
    steps
        The plan's passes.
    out
        The new JSON file for the plan.
    adaptive
        Learn a rule that reads the denoiser's rows, in place of one step for each slot.
    seconds
        The time limit. The search does a fixed amount of work that takes a laptop about half of it.
    seed
        The seed of the search.
    json
        Print one JSON object, with the plan's measures on draws that the search never saw.
    """
    from unmasklab.bench.cell import Cell
    from unmasklab.bench.measure import measure_cell
    from unmasklab.core.specs import spell_spec
    from unmasklab.planning.search import PlanSearch, search_plan

    search = PlanSearch(steps=steps, adaptive=adaptive, seconds=seconds, seed=seed)
    check_writable(out)
    if out.exists():
        raise InputError(f"{out} exists already; choose another name, or delete it")
    decoder = spell_spec("plan", {"file": out})
    cell = Cell.of(grammar=grammar, length=length, prior=prior, decoder=decoder, samples=JUDGING_SAMPLES, seed=seed)
    oracle, start = cell.oracle(), perf_counter()
    search_plan(oracle, search).save(out)
    took, row = perf_counter() - start, measure_cell(cell.checked())
    if json:
        print_json(row | {"seconds": took})
    else:
        print_line(
            f"{out}: found in {took:.0f} s. On {JUDGING_SAMPLES:,} fresh samples: accuracy {row['accuracy']:.3f}, "
            f"sampling error {row['sampling_error']:.3f} ± {row['sampling_error_se']:.3f} nats, "
            f"{row['nfe'] or steps:.1f} passes"
        )
