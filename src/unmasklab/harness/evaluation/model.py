"""A masked model and a decoder as a model of the harness. Importing this registers it as `unmasklab`."""

import inspect
import json
import time
import warnings
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any, Self

# The harness loads its own models only while its registry is empty.
import lm_eval.models  # noqa: F401
import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM, CacheHook
from lm_eval.api.registry import model_registry

from unmasklab.core.errors import InputError, explain_memory
from unmasklab.core.sampling import Sampler
from unmasklab.coupling.samplers import check_before_loading, coupled, fingerprint_of
from unmasklab.decoders.specs import decoder_file, load_decoder, spec_fingerprint, standard_spec
from unmasklab.generation.api import Generation, generate, sampler_of
from unmasklab.harness.evaluation import texts
from unmasklab.harness.evaluation.answers import Answer, SavedAnswers, cost_of
from unmasklab.harness.evaluation.likelihood import check_greedy, estimate, windows_of
from unmasklab.harness.evaluation.settings import ModelArguments, RequestOptions
from unmasklab.pretrained import load_model
from unmasklab.pretrained.chats import Messages
from unmasklab.pretrained.guidance import guided
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.runtime.files import digest
from unmasklab.runtime.plugins import explain_errors_in
from unmasklab.runtime.progress import progress_bar

NAME = "unmasklab"
#: The harness's command keeps its model and its results to itself, so the launcher listens here.
REPORTED_COSTS: ContextVar[list[dict[str, Any]]] = ContextVar("REPORTED_COSTS")
LOADING = set(inspect.signature(load_model).parameters) - {"name"}


@dataclass(frozen=True)
class HarnessJob:
    task: str
    context: str
    rendered: bool
    #: How to write a text, or the text to score.
    asked: Any
    #: Names the request, the seed, and which of the request's repeats this is.
    key: str
    #: Differs only between a request's repeats. Its stream follows from this and its text.
    seed: int


class MaskedLM(LM):  # type: ignore[misc]
    """`pretrained` is a hub id, a folder, or a model from `load_model`. The rest are as in `--model_args`."""

    def __init__(self, pretrained: Any = None, *, max_batch_size: int | None = None, **arguments: Any) -> None:
        super().__init__()
        loading = {key: arguments.pop(key) for key in LOADING & arguments.keys()}
        if isinstance(loading.get("end_ids"), int):
            # The harness's commas leave no way to spell a list.
            loading["end_ids"] = [loading["end_ids"]]
        if pretrained is None:
            raise InputError("name the model, as in --model_args pretrained=GSAI-ML/LLaDA-8B-Instruct")
        self.settings = settings = ModelArguments.of(arguments)
        decoder = load_decoder(settings.decoder, settings.steps or settings.max_gen_toks, process="masked")
        self._spec = standard_spec(settings.decoder, decoder)
        if settings.steps and decoder.steps is None:
            warnings.warn(f"{self._spec} takes no step budget, so steps is ignored", stacklevel=2)
        if isinstance(pretrained, PretrainedModel) and loading:
            raise InputError(f"the model is loaded already, so give {', '.join(sorted(loading))} to load_model")
        check_before_loading(Sampler(couple=settings.couple), [decoder])
        loaded = pretrained if isinstance(pretrained, PretrainedModel) else load_model(pretrained, **loading)
        self.model = loaded.cached(settings.cache or loaded.cache)
        self._coupled = coupled(Sampler(couple=settings.couple), self.model)
        self._scorer, self._codec = guided(self.model, settings.guidance), self.model.codec
        self._chats = self._codec.with_chat_options(settings.chat_options) if settings.chat_options else self._codec
        self.tokenizer, self._device = self._codec.tokenizer, self.model.device
        self.max_length = min(settings.max_length or self._codec.context, self._codec.context)
        self.batch_size = min(settings.batch_size, max_batch_size or settings.batch_size)
        self._saved: SavedAnswers | None = None
        self._answers: dict[tuple[str, str], list[Answer]] = defaultdict(list)

    @classmethod
    def create_from_arg_obj(cls, arg_dict: dict[str, Any], additional_config: dict[str, Any] | None = None) -> Self:
        """A device or a batch size among the model's arguments stands before the flags' defaults."""
        return cls(**{key: value for key, value in (additional_config or {}).items() if value is not None} | arg_dict)

    def generate_until(self, requests: list[Instance]) -> list[str]:
        options = [RequestOptions.of(request.args[1], self.settings.max_gen_toks) for request in requests]
        for own in set(options):
            # Refuse now what would otherwise be refused hours later.
            texts.last_that_fits(self._codec, "", False, own.max_gen_toks, self.max_length)
            load_decoder(self._spec, self.settings.steps or own.max_gen_toks)
        asked = [(request.args[0], own) for request, own in zip(requests, options, strict=True)]
        return self._answer("generate_until", requests, asked, self._write)

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        return self._answer("loglikelihood", requests, [request.args for request in requests], self._score)

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        asked = [("", request.args[0]) for request in requests]
        return self._answer("loglikelihood_rolling", requests, asked, partial(self._score, is_rolling=True))

    def apply_chat_template(self, chat_history: Messages, add_generation_prompt: bool = True) -> str:
        return texts.render(self._chats, chat_history, add_generation_prompt)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        if isinstance(chat_template, str):
            raise InputError("only the model's default chat template can be used; give --apply_chat_template no name")
        return self.tokenizer.get_chat_template() if chat_template and self._codec.has_chat else None

    @property
    def tokenizer_name(self) -> str:
        """`--cache_requests` keeps rendered prompts under this name."""
        sample = self.apply_chat_template([{"role": "user", "content": "?"}])
        return f"{NAME}-{_digest_of(self.tokenizer.chat_template, sample, self.settings.chat_options)}"

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        super().set_cache_hook(cache_hook)
        self._saved = None if cache_hook.dbdict is None else SavedAnswers(cache_hook.dbdict, self._fingerprint())

    def get_model_info(self) -> dict[str, Any]:
        """The harness asks at the end of an evaluation, for its results' `config`. The next one counts anew."""
        costs = [
            {"task": task, "request_type": kind, **cost_of(answers)} for (task, kind), answers in self._answers.items()
        ]
        self._answers.clear()
        REPORTED_COSTS.get([]).extend(costs)
        known = {"seed": self._seed, "counts": fingerprint_of(self._coupled), "costs": costs}
        return {NAME: {"version": version("unmasklab"), **self.settings.model_dump(), **known}}

    @property
    def _seed(self) -> int:
        """The harness seeds torch from `--seed`."""
        return torch.initial_seed() if self.settings.seed is None else self.settings.seed

    def _fingerprint(self) -> str:
        """Of all but the request and the seed that decides an answer or its cost."""
        codec, config = self._codec, getattr(self.model.network, "config", None)
        return _digest_of(
            version("unmasklab"),
            self.model.fingerprint(),
            getattr(config, "to_json_string", str)(),
            [self.tokenizer.get_vocab(), codec.opening, codec.closing, codec.mask_id, codec.end_ids],
            [self._spec, spec_fingerprint(self._spec), self.max_length, fingerprint_of(self._coupled)],
            self.settings.model_dump(exclude={"decoder", "couple", "seed", "batch_size", "max_gen_toks", "max_length"}),
        )

    def _answer(
        self,
        kind: str,
        requests: Sequence[Instance],
        asked: Sequence[tuple[str, Any]],
        work: Callable[[Sequence[HarnessJob]], list[Answer]],
    ) -> list[Any]:
        if self.settings.chat_options and not any(texts.is_rendered(self._codec, context) for context, _ in asked):
            warnings.warn("the chat template's options have no effect without --apply_chat_template", stacklevel=2)
        self.model.forget_passes()
        jobs, repeats = [], Counter[Hashable]()
        for request, (context, own) in zip(requests, asked, strict=True):
            rendered = texts.is_rendered(self._codec, context)
            name = (kind, request.task_name, context, rendered, repr(own), self._seed)
            key, seed = _digest_of(name, repeats[name]), _seed_from(self._seed, repeats[name])
            jobs.append(HarnessJob(str(request.task_name), context, rendered, own, key, seed))
            repeats[name] += 1
        answers = {job.key: answer for job in jobs if self._saved and (answer := self._saved.get(job.key))}
        with (
            progress_bar("requests", len(jobs), len(answers)) as advance,
            explain_memory("lower --batch_size, or add dtype=bfloat16 or max_length=… to --model_args"),
        ):
            for batch in _batches([job for job in jobs if job.key not in answers], self.batch_size):
                for job, answer in zip(batch, work(batch), strict=True):
                    answers[job.key] = answer
                    if self._saved:
                        self._saved.put(job.key, answer)
                advance(len(batch))
        for job in jobs:
            self._answers[job.task, kind].append(answers[job.key])
        if truncated := sum(answer.truncated for answer in answers.values()):
            warnings.warn(
                f"{truncated:,} of {len(jobs):,} prompts lost their start to fit {self.max_length:,} slots; "
                "lower --num_fewshot to keep them whole",
                stacklevel=2,
            )
        return [answers[job.key].value for job in jobs]

    def _write(self, jobs: Sequence[HarnessJob]) -> list[Answer]:
        options, rendered, settings = jobs[0].asked, jobs[0].rendered, self.settings
        slots = options.max_gen_toks
        sampler = sampler_of("categorical", options.temperature, options.top_p, options.top_k or None)
        prompts = [texts.last_that_fits(self._codec, job.context, rendered, slots, self.max_length) for job in jobs]
        with explain_errors_in(decoder_file(self._spec)):
            generations = generate(
                self.model,
                prompts,
                load_decoder(self._spec, settings.steps or slots),
                max_new_tokens=slots,
                min_new_tokens=options.min_new_tokens,
                rendered=rendered,
                stop=list(options.until),
                sampler=self._coupled.model_copy(update=sampler.model_dump(exclude={"couple"})),
                guidance=settings.guidance,
                early_exit=settings.early_exit,
                seed=jobs[0].seed,
                batch_size=self.batch_size,
            )
        return [
            Answer(
                one.text,
                one.nfe,
                self._tokens_in(one),
                one.seconds,
                prompt != job.context,
                one.finish_reason == "length",
            )
            for job, prompt, one in zip(jobs, prompts, generations, strict=True)
        ]

    def _tokens_in(self, generation: Generation) -> int:
        """End tokens, and those from a stop text on, are no part of the answer."""
        ids = self._codec.until_end(generation.tokens.tolist())
        if generation.finish_reason != "stop":
            return len(ids)
        lengths = range(len(ids))
        return bisect_left(lengths, len(generation.text), key=lambda n: len(self._codec.decode(ids[:n], markup=True)))

    def _score(self, jobs: Sequence[HarnessJob], is_rolling: bool = False) -> list[Answer]:
        began, model = time.perf_counter(), self._scorer
        pairs = [texts.encode_pair(self._codec, job.context, job.asked, job.rendered) for job in jobs]
        parts = [
            windows_of(model, before, scored, not job.rendered, self.max_length) if scored else []
            for job, (before, scored) in zip(jobs, pairs, strict=True)
        ]
        windows = [window for own in parts for window in own]
        # The choices of one question are masked alike, which makes their differences less noisy.
        seeds = [
            _seed_from(job.seed, job.context or job.asked, number)
            for job, own in zip(jobs, parts, strict=True)
            for number in range(len(own))
        ]
        estimate(model, windows, self.settings.draws, seeds, self.batch_size)
        if not is_rolling:
            check_greedy(model, windows, self.batch_size)
        seconds_a_canvas = (time.perf_counter() - began) / max(1, sum(len(window.seen) for window in windows))
        answers = []
        for (before, scored), own in zip(pairs, parts, strict=True):
            bound, canvases = float(sum(window.bound for window in own)), sum(len(window.seen) for window in own)
            value = bound if is_rolling else (bound, all(window.is_greedy for window in own))
            truncated = bool(before) and any(window.left_out for window in own)
            passes = canvases * model.canvases_per_row
            answers.append(Answer(value, passes, len(scored), canvases * seconds_a_canvas, truncated))
        return answers


def _batches(jobs: Sequence[HarnessJob], size: int) -> list[list[HarnessJob]]:
    """Neighbours in length need little padding. The longest come first, so that a lack of memory shows at once."""
    groups = defaultdict(list)
    for job in sorted(jobs, key=lambda job: -len(job.context)):
        # What one call of `generate` shares. It has no equal prompts, whose streams would hang on each other.
        shared = (job.task, job.asked, job.rendered, job.seed)
        groups[shared if isinstance(job.asked, RequestOptions) else None].append(job)
    return [group[first : first + size] for group in groups.values() for first in range(0, len(group), size)]


def _digest_of(*values: object) -> str:
    return digest(json.dumps(values, sort_keys=True).encode())


def _seed_from(*values: object) -> int:
    return int(_digest_of(*values)[-15:], 16)


model_registry.register(NAME, target=MaskedLM)
