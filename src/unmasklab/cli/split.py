"""Whose fault, on a real model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from unmasklab.cli import flags
from unmasklab.cli.model_flags import NO_FLAGS, ModelFlags
from unmasklab.cli.printing import notice, print_json, print_line, print_table

if TYPE_CHECKING:
    from unmasklab.split.results import Split


def split(
    *,
    model: flags.ModelName,
    texts: Path,
    span: int = 16,
    decoder: Annotated[tuple[str, ...], Parameter(alias="--decoders", consume_multiple=1)] = ("confidence",),
    steps: Annotated[tuple[int, ...] | None, Parameter(consume_multiple=1)] = None,
    context: int | None = None,
    refill: bool = False,
    cache: Literal["prefix", "dual"] | None = None,
    couple: str | None = None,
    field: str = "text",
    limit: int | None = None,
    seed: int = 0,
    out_dir: Path | None = None,
    batch_size: int = 8,
    device: flags.Device = "auto",
    dtype: flags.Dtype = "auto",
    trust_remote_code: flags.TrustRemoteCode = False,
    facts: ModelFlags = NO_FLAGS,
    json: bool = False,
) -> None:
    """Split a pretrained model's error on your texts: what does revealing tokens together cost?

    Parameters
    ----------
    texts
        A file with a text on each line, or JSON Lines.
    span
        How many tokens in a row are masked in each text. Shorter texts are skipped.
    decoder
        One or more specs, such as confidence, eb:gamma=3 or file.py:Class. With one that watches its draws or takes
        tokens back, such as llada, all are also scored by what they write.
    steps
        One or more step budgets, for decoders that take one; by default a quarter of the span, rounded up.
    context
        How many tokens stay on each side of the span; by default all that fit. Fewer are faster.
    refill
        Also fill each span greedily, and count the tokens that come out as they stood.
    cache
        Also measure cache_cost: what this cache of keys and values adds to parallel_nll, over the same steps.
    couple
        Draw neighbouring slots together, by the pairs in a file of other texts or of saved counts, or in the context.
        parallel_nll and the refill are then the coupled draw's.
    field
        The key of the text in each object of JSON Lines.
    limit
        Only this many spans, from the first texts that are long enough.
    seed
        Places the spans, the same for all decoders, and seeds the decoders.
    out_dir
        Keep the results here, with a page of shaded tokens. Run again to resume, or to add texts and decoders.
    batch_size
        How many canvases of a text may share a pass.
    json
        Print one JSON object: the first decoder's row, and every row under `results` and `differences`.
    """
    from unmasklab.core.sampling import CoupleSpec, Sampler
    from unmasklab.coupling.samplers import check_before_loading
    from unmasklab.pretrained import load_model
    from unmasklab.report.split import PAGE_FILE, write_split_page
    from unmasklab.report.templating import PAGE
    from unmasklab.runtime.store import JOURNAL
    from unmasklab.runtime.texts import read_texts
    from unmasklab.split.api import SplitSizes, contenders_of, split_texts
    from unmasklab.split.results import SUMMARY, SUMMARY_FILE
    from unmasklab.split.store import SPLIT_FILE, SplitConditions

    # Refuse what we can before the wait for the model.
    if out_dir:
        PAGE.check(out_dir / PAGE_FILE)
        SUMMARY.check(out_dir / SUMMARY_FILE)
        JOURNAL.check(out_dir / SPLIT_FILE)
    SplitSizes(limit=limit, batch_size=batch_size)
    SplitConditions(model=model, span=span, context=context, seed=seed, refill=refill)
    contenders = contenders_of(decoder, steps, span)
    if steps and all(each.decoder.steps is None for each in contenders):
        notice("no decoder here takes a step budget, so --steps is ignored")
    if couple is not None and "field" not in (spec := CoupleSpec.parse(couple)).model_fields_set:
        couple = str(spec.model_copy(update={"field": field}))
    check_before_loading(Sampler(couple=couple), [each.decoder for each in contenders])
    given = read_texts(texts, field)
    result = split_texts(
        load_model(model, device=device, dtype=dtype, trust_remote_code=trust_remote_code, **vars(facts)),
        given,
        decoder,
        span=span,
        steps=steps,
        context=context,
        refill=refill,
        cache=cache,
        couple=couple,
        seed=seed,
        limit=limit,
        batch_size=batch_size,
        out_dir=out_dir,
    )
    if result.skipped:
        notice(f"texts skipped as too short for a span of {span} tokens: {result.skipped:,}")
    if out_dir:
        write_split_page(result, out_dir / PAGE_FILE)
    if json:
        rows = result.summary().to_dicts()
        facts_of_run = {"couple": result.conditions.couple, "skipped": result.skipped}
        print_json({**rows[0], **facts_of_run, "results": rows, "differences": result.differences().to_dicts()})
    else:
        _print_tables(result)
        print_line(
            f"{out_dir / PAGE_FILE}: the texts, with each token shaded by its cost"
            if out_dir
            else "--out-dir keeps the results, and writes a page with each token shaded by its cost."
        )


def _print_tables(result: "Split") -> None:
    from unmasklab.split.results import NATS, OUTPUT, label, with_error

    summary, differences = result.summary().to_dicts(), result.against_first()
    print_line(f"{len(result.texts):,} spans of {result.conditions.span} tokens; nats a span, ± one standard error")
    for scores in filter(None, (result.nats[: len(NATS)], result.nats[len(NATS) :], result.written)):
        lines = [
            (label(row["decoder"], row["steps"]), f"{row['nfe']:.1f}", *(with_error(row, score) for score in scores))
            for row in summary
            if row[scores[0]] is not None
        ]
        print_table(("decoder", "nfe", *scores), lines)
        if compared := [row for row in differences if row[scores[0]] is not None]:
            pairs = [
                (
                    f"{label(row['decoder'], row['steps'])} − {label(row['other_decoder'], row['other_steps'])}",
                    *(with_error(row, score, "+") for score in scores),
                )
                for row in compared
            ]
            print_table(("paired difference", *scores), pairs)
    if result.nats:
        print_line(
            "Rank decoders by parallel_nll, at equal nfe. serial_nll holds both the text's entropy and the model's\n"
            "learning error. sampling_cost is the model's own estimate, and may be negative."
        )
    if "cache_cost" in result.nats:
        print_line(f"cache_cost is what the {result.conditions.cache} cache adds to parallel_nll, over the same steps.")
    if result.conditions.couple:
        print_line(
            f"Every draw is coupled by {result.conditions.couple}.\n"
            "coupling_gain is what that has taken off parallel_nll and sampling_cost, over the same steps."
        )
    if set(OUTPUT) <= set(result.written):
        print_line(
            "A decoder that watches its draws or takes tokens back has no parallel_nll, so compare what they write.\n"
            "right_tokens is a greedy refill's. output_nll is what a sampled refill costs, from left to right.\n"
            "Repetition alone lowers it, so read it beside output_entropy, the entropy of that refill's tokens."
        )
