"""Networks side by side, over their seeds, from what `eval --save` kept."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import sqrt
from statistics import fmean, stdev
from typing import Any, NamedTuple

from scipy.special import stdtrit

from unmasklab.bench.table import Row
from unmasklab.figures.series import display_name, series_columns
from unmasklab.metrics.intervals import wilson
from unmasklab.networks.stored_grammar import standard_name
from unmasklab.runtime.csv_format import CsvFormat
from unmasklab.training.records import SavedEvaluation

COMPARISON = CsvFormat(
    name="generalisation",
    version=1,
    columns={
        "grammar": str,
        "prior": str,
        "trained_length": int,
        "network": str,
        "prompts": str,
        "length": int,
        "score": str,
        "mean": float,
        "low": float,
        "high": float,
        "seeds": int,
        "samples": int,
        "format_version": int,
    },
    never_empty=("grammar", "network", "prompts", "mean"),
)


class Network(NamedTuple):
    """Runs that differ in nothing but their seed."""

    grammar: str
    prior: str
    trained_length: int
    kind: str
    #: All else that decides how it was trained and decoded, by key.
    traits: tuple[tuple[str, Any], ...]


def compare(evaluations: Iterable[SavedEvaluation]) -> list[Row]:
    """A row of COMPARISON for each network, prompt set and length."""
    found: dict[tuple[Network, str, int], dict[Hashable, dict[int, Row]]] = defaultdict(lambda: defaultdict(dict))
    for saved in evaluations:
        for row in saved.results:
            repeats = found[_network(saved, row), row["prompts"], row["length"]][saved.run]
            # Evaluations on one seed share their samples, so only the largest counts.
            if row["samples"] >= repeats.get(saved.config.seed, row)["samples"]:
                repeats[saved.config.seed] = row
    networks = {network for network, _, _ in found}
    rows = []
    for (network, prompts, length), runs in found.items():
        score = "rule1" if prompts == "ood" else "accuracy"
        target = {"grammar": network.grammar, "prior": network.prior, "trained_length": network.trained_length}
        exam = {"network": _name(network, networks), "prompts": prompts, "length": length, "score": score}
        rows.append(target | exam | _over_seeds(list(runs.values()), score) | {"format_version": COMPARISON.version})
    return sorted(rows, key=lambda row: [row[key] for key in list(COMPARISON.columns)[:6]])


def _network(saved: SavedEvaluation, row: Row) -> Network:
    trained, config = saved.trained_with or saved.config, saved.config
    architecture = trained.model.architecture
    traits: dict[str, Any] = {}
    if saved.checkpoint and not saved.trained_with:
        kind, traits = "network", {"checkpoint": saved.checkpoint}
    elif architecture == "oracle":
        kind = "oracle"
    else:
        kind = "causal" if trained.model.causal else f"diffusion {architecture}"
        traits = trained.recipe() | {"training.epochs": saved.epoch or saved.checkpoint or trained.training.epochs}
        del traits["seed"]
    traits |= {"decoder": row["decoder"], "T": row["steps"]}
    traits |= {"sampler": config.sampling_strategy, "temperature": config.temperature}
    return Network(standard_name(trained.data.grammar), trained.data.prior, trained.data.l, kind, tuple(traits.items()))


def _name(network: Network, networks: Iterable[Network]) -> str:
    """Its kind, its decoder unless that is `ar`, and whatever else tells it from others of its kind."""
    own = dict(network.traits)
    alike = [dict(other.traits) for other in networks if other[:4] == network[:4]]
    differing = {key for other in alike for key in own if other.get(key, own[key]) != own[key]}
    words = [network.kind]
    if own["decoder"] != "ar":
        decoders = series_columns(other["decoder"] for other in alike)
        words.append(display_name(decoders[own["decoder"]]) + (f" T={own['T']}" if own["T"] else ""))
    for key, value in own.items():
        if key == "schedule" and key in differing:
            noises = series_columns(other["schedule"] for other in alike)
            # A network that decodes by its own noise needs the name once.
            if not f"{own['decoder']},".startswith(f"{value},"):
                words.append(f"{display_name(noises[value])} noise")
        elif key in differing - {"decoder", "T"} and value is not None:
            words.append(f"{key.rpartition('.')[2]}={value}")
    return ", ".join(words)


def _over_seeds(runs: Sequence[Mapping[int, Row]], score: str) -> Row:
    """The mean over the runs, with Student's 95% interval, which is widened to Wilson's over all their samples.

    So runs that happen to agree claim no more than their samples show, and a single run has its samples' interval.
    """
    sizes = [[row["samples"] for row in repeats.values()] for repeats in runs]
    shares = [fmean([row[score] for row in run.values()], size) for run, size in zip(runs, sizes, strict=True)]
    mean, seeds = fmean(shares), len(runs)
    # Each run counts the same, so unequal runs are worth fewer samples than they have.
    worth = round(seeds**2 / sum(1 / sum(size) for size in sizes))
    low, high = wilson(mean * worth, worth)
    half = stdtrit(seeds - 1, 0.975) * stdev(shares) / sqrt(seeds) if seeds > 1 else 0
    low, high = max(0.0, min(low, mean - half)), min(1.0, max(high, mean + half))
    return {"mean": mean, "low": float(low), "high": float(high), "seeds": seeds, "samples": sum(map(sum, sizes))}
