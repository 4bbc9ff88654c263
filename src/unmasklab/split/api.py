"""Several decoders and budgets on the same spans of a user's texts."""

import os
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from unmasklab.bench.objects import Names
from unmasklab.core.errors import InputError, explain_memory
from unmasklab.core.limits import MAX_SPLIT_TOKENS
from unmasklab.core.protocols import Decoder, Denoiser, check_denoiser
from unmasklab.core.sampling import Sampler
from unmasklab.core.settings import Settings
from unmasklab.coupling.samplers import check_can_couple, coupled, fingerprint_of
from unmasklab.decoders.schedules import Schedule
from unmasklab.decoders.specs import decoder_file, load_decoder, spec_fingerprint, standard_spec
from unmasklab.decoding.forced import LooksAtDraws
from unmasklab.decoding.loop import decode
from unmasklab.decoding.run import Run
from unmasklab.metrics.chain_rule import token_costs
from unmasklab.runtime.files import digest
from unmasklab.runtime.outputs import locked_folder
from unmasklab.runtime.plugins import explain_errors_in
from unmasklab.runtime.progress import progress_bar
from unmasklab.split.caching import cached_costs
from unmasklab.split.memo import Memo
from unmasklab.split.results import SUMMARY, SUMMARY_FILE, Split
from unmasklab.split.spans import Span, span_of_canvas, span_of_text
from unmasklab.split.store import Cost, Entry, Output, SplitConditions, Text, key_of, open_store, records_of, resume
from unmasklab.split.writing import left_to_right_nll, token_entropy

if TYPE_CHECKING:
    from unmasklab.pretrained.model import PretrainedModel


class SplitSizes(Settings):
    limit: int | None = Field(ge=1)
    batch_size: int = Field(ge=1)


@dataclass(frozen=True)
class Contender:
    """A decoder at one step budget."""

    name: str
    decoder: Decoder
    source: str | None = None
    file: Path | None = None
    #: From `coupled`. It does nothing but couple.
    sampler: Sampler = field(default_factory=Sampler)

    @property
    def key(self) -> tuple[str, int | None]:
        return self.name, self.decoder.steps


def split_texts(
    model: Denoiser,
    texts: str | Iterable[str] | Iterable[ArrayLike],
    decoders: str | Decoder | Sequence[str | Decoder] = "confidence",
    *,
    span: int | None = None,
    steps: int | Sequence[int] | None = None,
    context: int | None = None,
    refill: bool = False,
    cache: str | None = None,
    couple: str | os.PathLike[str] | None = None,
    seed: int = 0,
    limit: int | None = None,
    batch_size: int = 8,
    out_dir: str | Path | None = None,
) -> Split:
    """Split a model's error on texts into what revealing tokens together costs, and the rest.

    One span is masked in each text. The decoder chooses slots, and the text's own tokens are revealed there.
    `parallel_nll` sums their negative log probabilities, `serial_nll` does so with each step's slots revealed one
    at a time from the left, and `sampling_cost` is the difference. For a decoder whose choice follows from the
    canvas, `parallel_nll` is the exact likelihood of its output (DUEL, arXiv 2603.01367).

    Parameters
    ----------
    model
        What `load_model` gives, or any other denoiser.
    texts
        Strings for a pretrained model. Any denoiser takes whole canvases of token ids.
    decoders
        Specs or objects. One that watches its draws or takes tokens back has no such costs. With it, all are also
        scored by what they write: `right_tokens` of a greedy refill, and `output_nll` and `output_entropy` of a draw.
    span
        How many tokens in a row are masked. Shorter texts are skipped. Canvases may be masked whole, with None.
    steps
        The step budgets, for specs that take one; by default a quarter of the span, rounded up.
    context
        How many tokens of a string stay on each side of its span; by default all that fit the model.
    refill
        Also fill each span greedily, and count the tokens that come out as they stood.
    cache
        "prefix" or "dual", for a pretrained model. `cache_cost` is then what that cache adds to `parallel_nll`,
        over the same steps. All other scores are still those without a cache.
    couple
        As in `Sampler`. `parallel_nll` and the refill are then the coupled draw's, and `coupling_gain` is what that
        has taken off `parallel_nll`, over the same steps.
    seed
        Places the spans, and seeds the decoders. A text's result does not depend on the other texts.
    limit
        Only this many spans, from the first texts that are long enough.
    batch_size
        How many canvases of a text may share a pass.
    out_dir
        A folder that keeps the results. Another call resumes there, and may add texts and decoders.

    Returns
    -------
    Split
        Its `summary()`, `differences()` and `per_text()` are polars frames.
    """
    check_denoiser(model)
    SplitSizes(limit=limit, batch_size=batch_size)
    if _is_pretrained(model):
        # A model that cannot use the cache is refused before any work.
        cache = cache or model.cache
        cache, model = model.cached(cache).cache or cache, model.cached(None)
    elif cache is not None:
        raise InputError("only a pretrained model has a cache; leave it out")
    conditions = SplitConditions(
        model=type(model).__name__,
        span=span,
        context=context,
        seed=seed,
        refill=refill,
        cache=cache,  # type: ignore[arg-type]
    )
    spans, skipped = _place_spans(model, [texts] if isinstance(texts, str) else texts, conditions, limit)
    contenders = contenders_of(decoders, steps, max(each.last - each.first for each in spans))
    if sum(each.last - each.first for each in spans) * len(contenders) > MAX_SPLIT_TOKENS:
        raise InputError(f"spans times decoders pass the limit of {MAX_SPLIT_TOKENS:,} tokens; set a `limit`")
    sampler = Sampler(couple=couple)  # type: ignore[arg-type]
    for contender in contenders:
        check_can_couple(sampler, contender.decoder)
    sampler = coupled(sampler, model)
    contenders = [replace(each, sampler=sampler) for each in contenders]
    conditions = conditions.model_copy(update={"couple": sampler.couple, "counts": fingerprint_of(sampler)})
    if _is_pretrained(model):
        weights = model.fingerprint() if out_dir is not None else None
        known_by = {"model": model.name, "weights": weights, "attention_block": model.family.block or None}
        conditions = conditions.model_copy(update=known_by)
    elif out_dir is not None:
        raise InputError("only a pretrained model can be recognised again by its weights; leave out_dir out")
    folder = None if out_dir is None else Path(out_dir)
    entries = _run(model, spans, skipped, contenders, conditions, batch_size, folder)
    return Split.of(conditions, entries, len(skipped))


def contenders_of(
    decoders: str | Decoder | Sequence[str | Decoder], steps: int | Sequence[int] | None, span: int
) -> list[Contender]:
    """Each decoder at each budget, once."""
    budgets = [ceil(span / 4)] if steps is None else np.atleast_1d(steps).tolist()
    found, names = dict[Hashable, Contender](), Names()
    for given, budget in product([decoders] if isinstance(decoders, str | Decoder) else decoders, budgets):
        contender = _contender(given, budget, names)
        found.setdefault(contender.key, contender)
    if not found:
        raise InputError("there is nothing to run; give at least one decoder and one step budget")
    return list(found.values())


def _contender(given: object, steps: int, names: Names) -> Contender:
    if isinstance(given, Decoder):
        named = names.decoder(given)
        given.check_made_for("masked", named.name)
        return Contender(named.name, given, _source(given, named.fingerprint))
    if not isinstance(given, str):
        raise InputError(f"a decoder must be a spec or a Decoder, not {given!r:.60}")
    decoder = load_decoder(given, steps, process="masked")
    source = _source(decoder, spec_fingerprint(given))
    return Contender(standard_spec(given, decoder), decoder, source, decoder_file(given))


def _source(decoder: Decoder, fingerprint: str | None) -> str | None:
    """Release 0.2.0 drew a user's schedule by an inverse that might not be its own, so those costs are another's."""
    return f"{fingerprint} by p" if fingerprint and isinstance(decoder, Schedule) else fingerprint


def measure_span(
    model: Denoiser,
    span: Span,
    contenders: Iterable[Contender],
    conditions: SplitConditions,
    batch_size: int = 8,
    seen: MutableMapping[bytes, bytes] | None = None,
) -> Iterator[Cost | Output]:
    """Each contender's cost on `span`, or else its passes and its output.

    `seen` keeps a pretrained model's passes for later calls.
    """
    denoiser = Memo(model, span.tokens, seen) if _is_pretrained(model) else model
    for contender in contenders:
        with _explaining_errors(contender):
            try:
                entries: Sequence[Cost | Output] = [_revealed(model, denoiser, span, contender, conditions, batch_size)]
            except LooksAtDraws:
                entries = _written(model, span, contender, conditions, batch_size)
        yield from entries


def _revealed(
    model: Denoiser, memo: Denoiser, span: Span, contender: Contender, conditions: SplitConditions, batch_size: int
) -> Cost:
    """What the text's own tokens cost."""
    canvas, seed, hidden = span.canvas(model.mask_id)[None], _seed(span, conditions), slice(span.first, span.last)
    costs = token_costs(memo, contender.decoder, canvas, span.tokens[None], seed, batch_size, contender.sampler)
    if costs.run.dead_end.any() or not np.isfinite(costs.parallel + costs.serial).all():
        raise InputError(f"the model gives text {span.number + 1} no probability; take that text out")
    cached = None
    if conditions.cache and _is_pretrained(model):
        with_cache = model.cached(conditions.cache)
        # The cache of a block-causal model is exact.
        each = costs.parallel[0]
        if with_cache.cache:
            each = cached_costs(with_cache, contender.decoder, costs, batch_size, contender.sampler)
        cached = each[hidden].tolist()
    return Cost(
        **_passes(span, contender, costs.run),
        parallel=costs.parallel[0, hidden].tolist(),
        serial=costs.serial[0, hidden].tolist(),
        right=_refilled(memo, span, contender, seed) if conditions.refill else None,
        cached=cached,
        gains=costs.gains[0, hidden].tolist() if contender.sampler.couple else None,
    )


def _written(
    model: Denoiser, span: Span, contender: Contender, conditions: SplitConditions, batch_size: int
) -> tuple[Cost, Output]:
    """The passes that the decoder takes to write the span, and the scores of what it writes."""
    seed = _seed(span, conditions)
    run = decode(
        model, contender.decoder, canvas=span.canvas(model.mask_id)[None], sampler=contender.sampler, seed=seed
    )
    ids = run.tokens[0, span.first : span.last]
    if _is_pretrained(model):
        written = model.codec.tokenizer.decode(ids.tolist(), clean_up_tokenization_spaces=False)
    else:
        written = " ".join(map(str, ids))
    output = Output(
        text=span.number,
        decoder=contender.name,
        steps=contender.decoder.steps,
        right=_refilled(model, span, contender, seed),
        written=written,
        nll=left_to_right_nll(model, run.tokens[0], span, batch_size),
        entropy=token_entropy(ids),
    )
    return Cost(**_passes(span, contender, run), parallel=None, serial=None, right=None), output


def _refilled(model: Denoiser, span: Span, contender: Contender, seed: int) -> list[bool]:
    greedy = contender.sampler.model_copy(update={"name": "greedy"})
    run = decode(model, contender.decoder, canvas=span.canvas(model.mask_id)[None], sampler=greedy, seed=seed)
    return [bool(is_right) for is_right in (run.tokens[0] == span.tokens)[span.first : span.last]]


def _passes(span: Span, contender: Contender, run: Run) -> dict[str, Any]:
    return {
        "text": span.number,
        "decoder": contender.name,
        "steps": contender.decoder.steps,
        "source": contender.source,
        "nfe": int(run.nfe[0]),
        "rounds": int(run.rounds[0]),
        "step": run.reveal_step[0, span.first : span.last].tolist(),
    }


def _seed(span: Span, conditions: SplitConditions) -> int:
    return int(np.random.default_rng([conditions.seed, span.number, 1]).integers(2**63))


@contextmanager
def _explaining_errors(contender: Contender) -> Iterator[None]:
    with explain_errors_in(contender.file), explain_memory("lower --batch-size or --context"):
        yield


def _is_pretrained(model: Denoiser) -> TypeGuard["PretrainedModel"]:
    # Importing its class would import torch.
    module = sys.modules.get("unmasklab.pretrained.model")
    return module is not None and isinstance(model, module.PretrainedModel)


def _place_spans(
    model: Denoiser, texts: Iterable[Any], conditions: SplitConditions, limit: int | None
) -> tuple[list[Span], list[int]]:
    """The spans, and the numbers of the texts that were too short."""
    spans, skipped, size, seed = [], [], conditions.span, conditions.seed
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            span = span_of_canvas(model, text, number, size, seed)
        elif not _is_pretrained(model):
            raise InputError("this denoiser has no tokenizer; give each text as a canvas of token ids")
        elif size is None:
            raise InputError("give `span`, the number of tokens to mask in each text")
        else:
            span = span_of_text(model, text, number, size, conditions.context, seed)
        if span is None:
            skipped.append(number)
        else:
            spans.append(span)
        if len(spans) == limit:
            break
    if not spans:
        raise InputError(
            f"no text is long enough for a span of {size} tokens; lower it" if skipped else "there is no text"
        )
    return spans, skipped


def _run(
    model: Denoiser,
    spans: list[Span],
    skipped: list[int],
    contenders: list[Contender],
    conditions: SplitConditions,
    batch_size: int,
    folder: Path | None,
) -> list[Entry]:
    """Every span's text and costs, in order. Those that `folder` holds are not run again."""
    texts = [
        Text(text=span.number, tokens=digest(np.append(span.tokens, span.first).tobytes()), shown=list(span.shown))
        for span in spans
    ]
    done: dict[Hashable, Entry] = {}
    with ExitStack() as stack:
        if folder:
            stack.enter_context(locked_folder(folder))
            SUMMARY.check(folder / SUMMARY_FILE)
            store = open_store(folder)
            resume(store, conditions, texts, skipped, {each.key: each.source for each in contenders})
            done |= store.done

        def keep(entries: Sequence[Entry]) -> None:
            done.update({key_of(entry): entry for entry in entries})
            if folder:
                store.add(records_of(entries))

        left = [[each for each in contenders if (span.number, *each.key) not in done] for span in spans]
        with progress_bar("spans", len(spans), left.count([])) as advance:
            for span, text, missing in zip(spans, texts, left, strict=True):
                if missing:
                    # A span is kept whole or not at all, so a refused decoder leaves nothing behind.
                    keep([conditions, text, *measure_span(model, span, missing, conditions, batch_size)])
                    advance(1)
        for output in _missing_outputs(model, spans, contenders, done, conditions, batch_size):
            keep([output])
        ordered = [*texts, *(done[span.number, *each.key] for each in contenders for span in spans)]
        ordered += [entry for entry in done.values() if isinstance(entry, Output)]
        if folder:
            rows = Split.of(conditions, ordered).summary().to_dicts()
            SUMMARY.write(folder / SUMMARY_FILE, (row | {"format_version": SUMMARY.version} for row in rows))
    return ordered


def _missing_outputs(
    model: Denoiser,
    spans: list[Span],
    contenders: list[Contender],
    done: Mapping[Hashable, Entry],
    conditions: SplitConditions,
    batch_size: int,
) -> Iterator[Output]:
    """Where one decoder is scored by what it writes, all are. Only running a decoder tells whether it must be."""
    left = [(span, each) for span, each in product(spans, contenders) if ("output", span.number, *each.key) not in done]
    if not left or not any(isinstance(entry, Cost) and entry.parallel is None for entry in done.values()):
        return
    with progress_bar("outputs", len(left)) as advance:
        for span, contender in left:
            with _explaining_errors(contender):
                _, output = _written(model, span, contender, conditions, batch_size)
            yield output
            advance(1)
