"""The command that computes a decoder's exact law."""

from unmasklab.cli import flags
from unmasklab.cli.cells import note_unused_steps, note_what_the_oracle_lacks
from unmasklab.cli.printing import print_json, print_line, print_table


def law(
    *,
    grammar: flags.GrammarSpec,
    length: int | None = None,
    decoder: flags.DecoderSpec,
    steps: flags.StepBudget = None,
    sampler: flags.SamplerFlag = "categorical",
    temperature: flags.Temperature = 1.0,
    top_p: flags.TopP = 1.0,
    couple: flags.Couple = None,
    prior: flags.PriorName = "strings",
    prompts: str | None = None,
    process: flags.ProcessName = "masked",
    denoiser: str = "oracle",
    samples: int = 20,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Compute the exact law of a decoder's output, and its distance from the target.

    Parameters
    ----------
    length
        The longest content. The work grows fast with it; 8 takes seconds, or 5 with --process uniform.
    prompts
        What decoding starts from: a partial canvas such as aa_b, file:F with one a line, or a rule such as span:3.
    denoiser
        What stands in the oracle's place: oracle:slip=E,smoothing=D,noise=S, a checkpoint, or file.py:name.
        With --process uniform, only oracle:timeless, which ignores the time.
    samples
        How many prompts a rule makes. The figures are the means over them.
    seed
        The seed of those prompts, and of an imperfect oracle's noise.
    json
        Print one JSON object. An infinite KL is null.
    """
    from unmasklab.bench.cell import Cell
    from unmasklab.metrics.law import law as exact_law
    from unmasklab.oracle.prompts import count_prompts
    from unmasklab.runtime.progress import progress_bar

    cell = Cell.of(
        grammar=grammar,
        length=length,
        prior=prior,
        prompts=prompts,
        process=process,
        denoiser=denoiser,
        decoder=decoder,
        steps=steps,
        sampler=sampler,
        temperature=temperature,
        top_p=top_p,
        couple=couple,
        samples=samples,
        seed=seed,
    ).checked()
    note_unused_steps(steps, cell)
    with progress_bar("steps of the law", None) as advance, cell.explaining_errors():
        found = exact_law(
            cell.oracle(),
            cell.load_decoder(),
            denoiser=cell.load_denoiser(),
            sampler=cell.load_sampler(),
            prompts=prompts,
            samples=samples,
            seed=seed,
            process=process,
            progress=advance,
        )
    figures = {name: getattr(found, name) for name in ("accuracy", "tv", "kl", "states")}
    lists = {"over_drawn": found.over_drawn, "under_drawn": found.under_drawn}
    if json:
        print_json(cell.columns() | figures | {name: [one._asdict() for one in drawn] for name, drawn in lists.items()})
        return
    print_table(("measure", "value"), figures.items())
    for name, drawn in lists.items():
        if drawn:
            print_table((f"most {name.replace('_', '-')}", "output", "p"), drawn)
    if count_prompts(cell.oracle(), prompts) is None:
        print_line(
            f"These are exact for the {samples} prompts that {cell.prompts} made from seed {seed}. Other prompts give "
            "other figures; raise --samples to steady them."
        )
    if found.tv == 0:
        print_line("The output's law is p.")
    note_what_the_oracle_lacks(cell)
