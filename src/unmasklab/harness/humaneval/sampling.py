"""Writing every variant's solutions to every task."""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unmasklab.core.errors import InputError, explain_memory
from unmasklab.core.protocols import Decoder
from unmasklab.core.sampling import Sampler
from unmasklab.coupling.samplers import check_before_loading, coupled, fingerprint_of
from unmasklab.decoders.specs import decoder_file, load_decoder, spec_fingerprint
from unmasklab.decoding.loop import begin, finish
from unmasklab.decoding.stages import stages
from unmasklab.decoding.state import Setup
from unmasklab.decoding.streams import SharedGenerator, Streams
from unmasklab.generation.api import LOWER_SIZES, sampler_of
from unmasklab.harness.humaneval.benchmarks import BENCHMARKS
from unmasklab.harness.humaneval.store import Manifest, Sample, SampleConditions, SampleStore
from unmasklab.harness.humaneval.tasks import Task
from unmasklab.harness.humaneval.variants import Variant
from unmasklab.pretrained.prompts import Prompt, stack
from unmasklab.runtime.files import digest, reading_from
from unmasklab.runtime.outputs import locked_folder
from unmasklab.runtime.plugins import explain_errors_in
from unmasklab.runtime.progress import progress_bar

if TYPE_CHECKING:
    from unmasklab.pretrained.model import PretrainedModel

# The random streams of one task. Its samples take those from DECODING on.
POSING, DECODING = 0, 1


def write_samples(
    load: Callable[[], "PretrainedModel"],
    conditions: SampleConditions,
    variants: Sequence[Variant],
    tasks: Sequence[Task],
    folder: Path,
    batch_size: int,
) -> tuple[int, int]:
    """Write the samples that `folder` lacks. Gives how many it holds, and how many of them are new."""
    with locked_folder(folder), reading_from({}):
        inputs = [(variant, spec_fingerprint(variant.decoder)) for variant in variants]
        decoders = {variant: load_decoder(variant.decoder, variant.steps) for variant in variants}
        samplers = {variant: _sampler(variant, conditions) for variant in variants}
        check_before_loading(samplers[variants[0]], decoders.values())
        store, model = SampleStore(folder), load()
        samplers = {variant: coupled(sampler, model) for variant, sampler in samplers.items()}
        prompts = {task["task_id"]: _pose(model, conditions, task) for task in tasks}
        for variant, decoder in decoders.items():
            with explain_errors_in(decoder_file(variant.decoder)):
                for prompt in prompts.values():
                    list(stages(model, decoder, stack([prompt])))
        posed = {task_id: digest(repr(prompt.tokens).encode()) for task_id, prompt in prompts.items()}
        weights, counts = model.fingerprint(), fingerprint_of(samplers[variants[0]])
        manifest = Manifest(conditions=conditions, weights=weights, counts=counts, variants=inputs, tasks=posed)
        store.begin(manifest)
        total, kept = len(list(manifest.wanted())), len(store.samples)
        with progress_bar("samples", total, done=kept) as advance:
            for task in tasks:
                for variant, decoder in decoders.items():
                    keys = [(variant, task["task_id"], number) for number in range(conditions.samples_of(variant))]
                    if lacking := sum(key not in store.samples for key in keys):
                        prompt = prompts[task["task_id"]]
                        samples = _solve(
                            model, conditions, variant, decoder, samplers[variant], task, prompt, batch_size
                        )
                        store.add(dict(zip(keys, samples, strict=True)))
                        advance(lacking)
    return total, total - kept


def _sampler(variant: Variant, conditions: SampleConditions) -> Sampler:
    return sampler_of(variant.sampler, conditions.temperature, conditions.top_p, couple=conditions.couple)


def _pose(model: "PretrainedModel", conditions: SampleConditions, task: Task) -> Prompt:
    rng = np.random.default_rng(_seed(conditions, task, POSING))
    try:
        return BENCHMARKS[conditions.benchmark].pose(model.codec, task, conditions.max_new_tokens, rng)
    except InputError as error:
        raise InputError(f"{task['task_id']}: {error}") from None


def _solve(
    model: "PretrainedModel",
    conditions: SampleConditions,
    variant: Variant,
    decoder: Decoder,
    sampler: Sampler,
    task: Task,
    prompt: Prompt,
    batch_size: int,
) -> list[Sample]:
    """One task's samples. Each has its own random stream, so none depends on the batch or on where a run resumed."""

    def decode(seeds: list[int]) -> list[Sample]:
        chance = Streams(sampler, seeds, [0] * len(seeds), model.mask_id)
        setup, program = Setup(denoiser=model, decoder=decoder, chance=chance), BENCHMARKS[conditions.benchmark].program
        run = finish(begin(setup, stack([prompt] * len(seeds)), batch_size))
        rows = zip(run.tokens, run.nfe.tolist(), run.rounds.tolist(), strict=True)
        return [Sample(program(task, prompt.read(row)), nfe, rounds) for row, nfe, rounds in rows]

    seeds = [_seed(conditions, task, DECODING + number) >> 1 for number in range(conditions.samples_of(variant))]
    with explain_errors_in(decoder_file(variant.decoder)), explain_memory(f"finished tasks are kept; {LOWER_SIZES}"):
        try:
            return decode(seeds)
        except SharedGenerator:
            return [sample for seed in seeds for sample in decode([seed])]


def _seed(conditions: SampleConditions, task: Task, stream: int) -> int:
    entropy = [conditions.seed, zlib.crc32(task["task_id"].encode()), stream]
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
