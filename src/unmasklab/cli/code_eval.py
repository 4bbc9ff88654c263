"""Decoders on HumanEval."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from unmasklab.cli import flags
from unmasklab.cli.model_flags import NO_FLAGS, ModelFlags
from unmasklab.cli.printing import notice, print_json, print_line, print_table
from unmasklab.core.errors import InputError, needs_extra

app = App(name="code-eval", help="Score decoders on HumanEval.")
SEVERAL = Parameter(consume_multiple=1)


@app.command(sort_key=0)
def run(
    *,
    model: flags.ModelName,
    out_dir: Path,
    benchmark: str = "humaneval",
    decoders: Annotated[tuple[str, ...], SEVERAL] = ("uniform", "gaussian", "eb", "ar"),
    samplers: Annotated[tuple[str, ...], SEVERAL] = ("greedy",),
    nfes: Annotated[tuple[int, ...], SEVERAL] = (32, 128),
    sigmas: Annotated[tuple[float, ...], SEVERAL] = (2, 8, 32),
    gammas: Annotated[tuple[float, ...], SEVERAL] = (0.5,),
    max_new_tokens: int = 128,
    num_samples: int = 5,
    limit: int | None = None,
    temperature: float = 1.0,
    top_p: flags.TopP = 1.0,
    couple: str | None = None,
    seed: flags.Seed = 0,
    batch_size: int = 8,
    cache: str | None = None,
    device: flags.Device = "auto",
    dtype: flags.Dtype = "auto",
    trust_remote_code: flags.TrustRemoteCode = False,
    facts: ModelFlags = NO_FLAGS,
    json: flags.Json = False,
) -> None:
    """Write each decoder's solutions into OUT_DIR/samples.jsonl. Run it again to resume, or to add decoders.

    Parameters
    ----------
    out_dir
        Where the samples go.
    benchmark
        humaneval, or humaneval-refill to refill 8 to 16 tokens of each canonical solution.
    decoders
        Names or specs, such as uniform, confidence:block=32 or file.py:Class.
    samplers
        greedy, categorical or both.
    nfes
        The step budgets, for decoders that take one.
    sigmas
        The widths for gaussian, unless its spec gives one.
    gammas
        The bounds for eb and bisect, unless their specs give one.
    max_new_tokens
        How many masked slots follow the prompt. Refilling ignores it.
    num_samples
        Categorical samples for each task. Greedy takes one.
    limit
        Only this many tasks, from the first.
    temperature
        Below 1 sharpens categorical draws, and 0 is greedy.
    couple
        Draw neighbouring slots together, by the pairs in a file of texts or of saved counts, or in the context.
        It holds for every decoder of a folder.
    batch_size
        How many samples of a task share a pass.
    cache
        prefix or dual, which is faster and changes the samples a little. A folder keeps the one that it began with.
    """
    from unmasklab.generation.api import sampler_of
    from unmasklab.generation.settings import GenerationSettings
    from unmasklab.harness.humaneval.sampling import write_samples
    from unmasklab.harness.humaneval.store import SAMPLES_FILE, SampleConditions
    from unmasklab.harness.humaneval.tasks import load_tasks
    from unmasklab.harness.humaneval.variants import variants_of
    from unmasklab.pretrained import load_model
    from unmasklab.runtime.outputs import check_writable

    if limit is not None and limit < 1:
        raise InputError(f"limit is {limit}, but must be at least 1")
    GenerationSettings(batch_size=batch_size, cache=cache).checked_slots(max_new_tokens)
    conditions = SampleConditions(
        benchmark=benchmark,
        model=model,
        max_new_tokens=max_new_tokens,
        num_samples=num_samples,
        temperature=temperature,
        top_p=top_p,
        couple=couple,
        seed=seed,
    )
    check_writable(out_dir, folder=True)
    names = [sampler_of(name, temperature, top_p).name for name in samplers]
    variants = variants_of(decoders, names, nfes, sigmas, gammas)
    load = partial(load_model, model, device=device, dtype=dtype, trust_remote_code=trust_remote_code, **vars(facts))
    tasks = list(load_tasks().values())[:limit]
    total, new = write_samples(lambda: load().cached(cache), conditions, variants, tasks, out_dir, batch_size)
    if json:
        print_json({"samples_file": str(out_dir / SAMPLES_FILE), "samples": total, "ran": new})
    else:
        print_line(f"{out_dir / SAMPLES_FILE}: {total:,} samples, of which {new:,} ran now")
        print_line(f"Score them with: unmasklab code-eval score {out_dir}")


@app.command(sort_key=1)
def score(
    out_dir: Path,
    *,
    time_limit: float = 1.0,
    workers: flags.Workers = None,
    sandbox: Annotated[bool, Parameter(negative="--no-sandbox")] = True,
    json: bool = False,
) -> None:
    """Test a run's samples on HumanEval+, into OUT_DIR/scores.csv. The model's code runs in a sandbox.

    Run it again to resume.

    Parameters
    ----------
    out_dir
        The folder of a finished `code-eval run`.
    time_limit
        The seconds that each test may take, or four times the canonical solution's if that is more.
    sandbox
        With --no-sandbox the model's code has all your rights. Use it only in a container or on a throwaway machine.
    json
        Print one JSON object with the rows of scores.csv and differences.csv.
    """
    with needs_extra("code"):
        from unmasklab.harness.humaneval import scoring
    from unmasklab.harness.humaneval.scores import SCORES_FILE

    folder = out_dir.parent if out_dir.is_file() else out_dir
    scores, differences = scoring.score(folder, time_limit, workers, sandbox=sandbox)
    if json:
        print_json({"scores_file": str(folder / SCORES_FILE), "scores": scores, "differences": differences})
    else:
        _print_scores(scores, differences)
        print_line(f"{folder / SCORES_FILE}: draw it with: unmasklab report {folder}")
    if any(row["plus_timeouts"] for row in scores):
        notice("some samples ran out of time, and do not pass; --time-limit sets the seconds for each test")


def _print_scores(scores: list[dict[str, Any]], differences: list[dict[str, Any]]) -> None:
    from unmasklab.harness.humaneval.scores import COSTS, TESTS, at_equal_passes, label, with_interval

    for (sampler, k), tests in product(dict.fromkeys((row["sampler"], row["k"]) for row in scores), TESTS):
        coupling = f" coupled by {scores[0]['couple']}" if scores[0]["couple"] else ""
        print_line(f"{sampler}{coupling}, {tests} tests, {scores[0]['tasks']} tasks")
        lines = [
            (
                label(row),
                *(f"{row[cost]:.1f}" for cost in COSTS),
                with_interval(row, tests),
                row["parses"],
                row[f"{tests}_timeouts"],
            )
            for row in scores
            if (row["sampler"], row["k"]) == (sampler, k)
        ]
        print_table(("decoder", "nfe", "rounds", f"pass@{k} [95%]", "parses", "time-outs"), lines)
        pairs = [row for row in at_equal_passes(differences) if row["sampler"] == sampler]
        if pairs and k == 1:
            gaps = [(label(row), label(row, "other_"), with_interval(row, tests, "+")) for row in pairs]
            print_table(("at about equal passes", "against", "paired difference"), gaps)
