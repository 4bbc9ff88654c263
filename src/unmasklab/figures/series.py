"""Which specs are settings of one decoder, and what figures call it. It reads the specs' text, and loads no file."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PureWindowsPath

from unmasklab.bench.objects import PREFIX, split_name
from unmasklab.bench.table import Row
from unmasklab.core.protocols import Decoder
from unmasklab.core.specs import spell_spec
from unmasklab.decoders.specs import BY_NAME

HUES = 7
SYMBOLS = {"sigma": "σ", "gamma": "γ", "theta": "θ", "eta": "η"}
#: These are settings even where a table has one value of them. `auto` is a rule of its own.
_ALWAYS_TUNED = ("sigma", "gamma", "theta", "file")
#: These switch off what makes the decoder itself, and so leave another algorithm.
_ABLATIONS = {("wino", "back", 0), ("edit", "overwrite", 1), ("remdm", "eta", 0), ("spaced", "penalty", 0)}


def series_columns(specs: Iterable[str]) -> dict[str, Row]:
    """For each spec: its decoder's name (`family`), its curve's name (`series`), and its settings (`tuned`).

    A curve's `hue` numbers its colour, where it has none of its own.
    """
    by_source: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for spec in sorted(set(specs)):
        name, options = split_name(spec)
        by_source[PREFIX + name if spec.startswith(PREFIX) else name][spec] = options
    columns, taken = dict[str, Row](), Counter(list(BY_NAME))
    for source, variants in by_source.items():
        family = source.rpartition(":")[2]
        if source not in BY_NAME:
            taken[family] += 1
            family += f" ({taken[family]})" if taken[family] > 1 else ""
        for spec, options in variants.items():
            tuned = {key: value for key, value in options.items() if _is_setting(source, key, value, variants.values())}
            fixed = {key: value for key, value in options.items() if key not in tuned}
            columns[spec] = {"family": family, "series": spell_spec(family, fixed), "tuned": tuned}
    hues = _hues(columns.values())
    return {spec: row | {"hue": hues.get(row["series"])} for spec, row in columns.items()}


def _hues(rows: Iterable[Row]) -> dict[str, int]:
    """A name gives the same hue in every table, unless another curve has taken it. The users' choose first."""
    hues: dict[str, int] = {}
    for _, series in sorted({(not is_users(row), row["series"]) for row in rows if row["series"] not in BY_NAME}):
        wishes = [(zlib.crc32(series.encode()) + shift) % HUES for shift in range(HUES)]
        hues[series] = next((hue for hue in wishes if hue not in hues.values()), wishes[0])
    return hues


def _is_setting(source: str, key: str, value: str, variants: Iterable[Mapping[str, str]]) -> bool:
    if key in Decoder.model_fields:
        return False
    if source not in BY_NAME:
        return True
    if _is_number(value) and (source, key, float(value)) in _ABLATIONS:
        return False
    varies = len({options.get(key) for options in variants}) > 1
    return value != "auto" if key in _ALWAYS_TUNED else varies and _is_number(value)


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d*)?(e[-+]?\d+)?", text))


def is_users(row: Row) -> bool:
    return row["family"] not in BY_NAME


def series_order(row: Row) -> tuple[int, str]:
    """The built-in decoders in their usual order, then the users' by name."""
    return (len(BY_NAME) if is_users(row) else list(BY_NAME).index(row["family"])), row["series"]


def setting_order(row: Row) -> list[tuple[str, float, str]]:
    return [(key, float(value) if _is_number(value) else 0, value) for key, value in row["tuned"].items()]


def shown_settings(row: Row) -> dict[str, str]:
    """Its settings, with a file's name in place of its path."""
    # This kind of path splits at both slashes.
    return {
        key: PureWindowsPath(value).stem if key == "file" or re.search(r"[/\\]", value) else value
        for key, value in row["tuned"].items()
    }


def setting_text(row: Row) -> str:
    return ", ".join(f"{SYMBOLS.get(key, key)}={value}" for key, value in shown_settings(row).items())


def spec_names(specs: Iterable[str]) -> dict[str, str]:
    """What a figure calls each spec, where settings do not join into a curve."""
    return {spec: display_name(columns) for spec, columns in series_columns(specs).items()}


def without_plugin_paths(text: str) -> str:
    """A title in which each plug-in goes by its name."""
    return re.sub(r"\S+\.py:", "", text)


def display_name(row: Row) -> str:
    """Of one setting of a series."""
    return f"{row['series']} {setting_text(row)}".strip()
