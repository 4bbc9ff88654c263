"""Commands on one grammar at one length."""

from collections.abc import Mapping
from functools import partial
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING

from unmasklab.cli import flags, networks
from unmasklab.cli.printing import notice, number, print_json, print_line, print_table
from unmasklab.core.errors import InputError

if TYPE_CHECKING:
    from unmasklab.bench.cell import Cell
    from unmasklab.bench.measure import MeasuredCell
    from unmasklab.core.arrays import Floats
    from unmasklab.targets.vocabulary import Vocabulary

EXAMPLES, TOKENS_SHOWN = 3, 40


def sample(
    *,
    grammar: flags.GrammarSpec,
    length: flags.Length = None,
    decoder: flags.DecoderSpec,
    steps: flags.StepBudget = None,
    sampler: flags.SamplerFlag = "categorical",
    samples: int = 500,
    seed: flags.Seed = 0,
    prior: flags.PriorName = "strings",
    temperature: flags.Temperature = 1.0,
    top_p: flags.TopP = 1.0,
    couple: flags.Couple = None,
    guard: bool = False,
    process: flags.ProcessName = "masked",
    prompts: str | None = None,
    denoiser: str | None = None,
    checkpoint: Path | None = None,
    show: bool = False,
    error_map: Path | None = None,
    json: bool = False,
) -> None:
    """Measure one decoder on one grammar, with example strings.

    Parameters
    ----------
    samples
        How many samples to decode.
    guard
        Draw the slots of each step together, so that every sample is valid.
    prompts
        What decoding starts from: a partial canvas such as aa_b, file:F with one a line, or a rule such as span:8-16.
        Or one of the prompt sets of `eval`, such as ood.
    denoiser
        What stands in the oracle's place: oracle:slip=E,smoothing=D,noise=S, a checkpoint, or file.py:name.
        With --process uniform, only oracle:timeless, which ignores the time.
    checkpoint
        A trained network's .safetensors file; the same as --denoiser.
    show
        Print one sample's unmasking, and mark the step that killed it.
    error_map
        Draw where the sampling error arises, by step and slot, into this .png or .pdf file.
    json
        Print one JSON object with the columns of results.csv.
    """
    from unmasklab.bench.cell import Cell
    from unmasklab.bench.measure import may_have_errors, run_cell
    from unmasklab.cli.trace import trace
    from unmasklab.runtime.progress import progress_bar

    if denoiser and checkpoint:
        raise InputError("--denoiser and --checkpoint both name the denoiser; keep one")
    if error_map:
        _check_error_map(error_map, sampler, process)
    prompt_set = networks.prompt_set_named(prompts)
    if prompt_set and error_map:
        raise InputError(f"the prompt set {prompt_set} gives no errors in nats, so leave --error-map out")
    cell = Cell.of(
        grammar=grammar,
        length=length,
        prompts=None if prompt_set else prompts,
        decoder=decoder,
        steps=steps,
        sampler=sampler,
        samples=samples,
        seed=seed,
        prior=prior,
        temperature=temperature,
        top_p=top_p,
        couple=couple,
        guard=guard,
        process=process,
        denoiser=str(denoiser or checkpoint or "oracle"),
    ).checked()
    note_unused_steps(steps, cell)
    if prompt_set:
        networks.sample_prompt_set(cell, prompt_set, show=show, json=json)
        if not json:
            note_what_the_oracle_lacks(cell)
        return
    # The errors in nats take a second decode of each sample.
    decodes = 2 * cell.samples if may_have_errors(cell) else cell.samples
    with progress_bar("decodes", decodes) as advance:
        outcome = run_cell(cell, advance, with_tv=True)
    if error_map:
        _save_error_map(outcome, str(cell), error_map)
    if json:
        print_json(outcome.row)
    else:
        print_line(str(cell))
        _print_measures(outcome)
        _print_examples(outcome, cell.oracle().grammar.vocabulary)
        note_what_the_oracle_lacks(cell)
    if show:
        (notice if json else print_line)("\n" + "\n".join(trace(cell.oracle(), outcome.run)))


def note_unused_steps(steps: int | None, cell: "Cell") -> None:
    if steps is not None and cell.steps is None:
        notice(f"{cell.decoder} takes no step budget, so --steps is ignored")


def note_what_the_oracle_lacks(cell: "Cell") -> None:
    from unmasklab.decoding.processes import process_named

    if caveat := process_named(cell.process).caveat:
        print_line(caveat)


def _check_error_map(path: Path, sampler: str, process: str) -> None:
    from unmasklab.decoding.processes import process_named
    from unmasklab.figures.pictures import PICTURE

    if path.suffix.lower() not in (".png", ".pdf"):
        raise InputError(f"--error-map {path} must end in .png or .pdf")
    if sampler.strip().lower() == "greedy":
        raise InputError("--error-map needs categorical sampling")
    if not process_named(process).has_errors_in_nats:
        raise InputError(f"--error-map needs the errors in nats, which the process {process} does not have")
    PICTURE.check(path)


def _save_error_map(outcome: "MeasuredCell", title: str, path: Path) -> None:
    from unmasklab.figures.error_map import error_map
    from unmasklab.figures.pictures import PICTURE, figure_file

    if outcome.split is None:
        raise InputError("--error-map needs a decoder that does not look at drawn tokens or take them back")
    if not isfinite(outcome.split.sampling_error):
        raise InputError("the sampling error is infinite, since top-p rules out a valid string, so it has no map")
    PICTURE.write(path, figure_file(partial(error_map, outcome.split, title), path.suffix.lower()[1:]))


def _print_measures(outcome: "MeasuredCell") -> None:
    from unmasklab.bench.scores import telling_ties
    from unmasklab.bench.table import SIDES
    from unmasklab.decoding.processes import process_named
    from unmasklab.metrics.accuracy import RATES
    from unmasklab.metrics.diversity import MEASURES

    row = outcome.row
    rates = [(name, row[name], f"95%: {row[name + '_low']:.3f} to {row[name + '_high']:.3f}") for name in RATES]
    costs = [(name, row[name], "") for name in ("dead_ends", "nfe", "rounds", "steps_run")]
    if process_named(row["process"]).charges_invalid_samples:
        costs.insert(2, ("nfe_all", row["nfe_all"], "with the invalid samples"))
    errors = ["sampling_error"] if row["denoiser"] == "oracle" else ["sampling_error", "learning_error"]
    scores = [(name, row[name], _in_nats(row[name], row[name + "_se"])) for name in errors if row[name] is not None]
    scores += [(name, row[name], f"± {number(row[name + '_se'])} nats") for name in SIDES if row[name] is not None]
    if row["held_out_share"] is not None:
        scores.append(("held_out_share", row["held_out_share"], "of the draws behind the errors"))
    scores += [
        (name, row[name], f"exact sampler: {number(row[name + '_exact'])}, likeliest: {number(row[name + '_best'])}")
        for name in ("log_prob", "prob")
        if row[name] is not None
    ]
    lines = scores + costs + rates[:1] if row["all_valid"] else rates + costs + scores
    lines.append(("tv_at_least", row["tv_at_least"], "total variation from p, 95% sure; 0 proves nothing"))
    if row["marginal_tv"] is not None:
        lines.append(("marginal_tv", row["marginal_tv"], f"exact sampler: {row['marginal_tv_floor']:.3f}"))
    lines += [
        (name, row[name], f"exact sampler: {number(row[name + '_exact'])}")
        for name in MEASURES
        if name != "diversity" and row[name] is not None
    ]
    print_table(("measure", "value", ""), lines)
    if row["all_valid"]:
        print_line("Every string is valid here, so judge by the errors and the likelihoods.")
    if others := telling_ties(row):
        print_line(f"The tie rule matters: {others}.")
    if row["collapsed"]:
        print_line("Collapsed: under half as many distinct strings as an exact sampler gives.")


def _in_nats(value: float, error: float | None) -> str:
    from unmasklab.metrics.intervals import Z_95

    if error is None:
        return "nats; one sample gives no interval" if isfinite(value) else "nats"
    return f"± {number(error)} nats, 95%: {max(value - Z_95 * error, 0):.3f} to {max(value + Z_95 * error, 0):.3f}"


def _print_examples(outcome: "MeasuredCell", vocabulary: "Vocabulary") -> None:
    valid = outcome.verdicts.valid
    for index in valid.nonzero()[0][:EXAMPLES]:
        print_line(f"valid     {outcome.verdicts.contents[index]}")
    for index in (~valid).nonzero()[0][:EXAMPLES]:
        kind = "dead end" if outcome.run.dead_end[index] else "invalid"
        print_line(f"{kind:<10}{vocabulary.show(outcome.run.tokens[index])}")


def marginals(
    *,
    grammar: flags.GrammarSpec,
    length: flags.Length = None,
    canvas: str = "",
    prior: flags.PriorName = "strings",
    json: flags.Json = False,
) -> None:
    """Print the oracle's probability of each token at each slot of one canvas.

    Parameters
    ----------
    canvas
        The slots after SOS, such as "aa_b": content characters, _ for a mask, and `<EOS>` or `<PAD>`.
        Slots left out are masked. Where `_` is a symbol of the target, write `<MASK>`.
    """
    from unmasklab.bench.cell import Cell

    oracle = Cell.of(grammar=grammar, length=length, prior=prior, decoder="ar").oracle()
    vocabulary = oracle.grammar.vocabulary
    tokens = vocabulary.parse(canvas, oracle.length)
    table, log_count = oracle.marginals([tokens])[0], float(oracle.log_count([tokens])[0])
    alive = isfinite(log_count)
    if json:
        print_json(
            {
                "grammar": oracle.grammar.name,
                "length": oracle.length,
                "prior": oracle.prior,
                "canvas": tokens.tolist(),
                "tokens": [vocabulary.names.get(token) for token in range(vocabulary.size)],
                "dead_end": not alive,
                "log_count": log_count if alive else None,
                "log_prob": float(oracle.log_prob([tokens])[0]) if alive else None,
                "marginals": table.tolist(),
            }
        )
    elif alive:
        names = vocabulary.names
        print_line(f"ln({'weight of the completions' if oracle.weighted else 'completions'}) = {log_count:.6f}")
        lines = [(slot, names[token], _likeliest(table[slot], names)) for slot, token in enumerate(tokens)]
        print_table(("slot", "holds", "probabilities"), lines)
    else:
        print_line("Dead end: no valid string completes this canvas, so every probability is 0.")


def _likeliest(row: "Floats", names: Mapping[int, str]) -> str:
    possible = [token for token in (-row).argsort(kind="stable") if row[token] > 0]
    shown = "  ".join(f"{names[token]} {row[token]:.4g}" for token in possible[:TOKENS_SHOWN])
    return shown + "  …" if len(possible) > TOKENS_SHOWN else shown
