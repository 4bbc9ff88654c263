"""Checkpoints: a safetensors file whose metadata says all that is needed to load it."""

import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import Field
from safetensors import SafetensorError
from torch import Tensor

from unmasklab.core.errors import InputError, check_version
from unmasklab.core.limits import MAX_LENGTH
from unmasklab.core.settings import Prior, Settings
from unmasklab.networks import devices
from unmasklab.networks.denoiser import NetworkDenoiser
from unmasklab.networks.holdout import Lessons
from unmasklab.networks.shape import Shape
from unmasklab.networks.stored_grammar import released_fingerprints
from unmasklab.networks.transformer import Transformer
from unmasklab.oracle.oracle import Oracle
from unmasklab.runtime.files import read_bytes
from unmasklab.runtime.outputs import FileKind
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.released import has_patterns, released_form
from unmasklab.targets.vocabulary import MASK, SPECIAL_NAMES, Vocabulary

#: Version 3 added the noise's profile, and averaged weights.
FORMAT_VERSION = 3
#: One metadata key holds the header as JSON: safetensors writes several in a random order.
METADATA_KEY = "unmasklab"
NETWORK = "network."
#: The tensors with a row for each token id, the optimiser's too.
_BY_TOKEN = re.compile(r"\w+\.(embed|head)\.(weight|bias)(\.exp_avg.*)?")
_READ_TYPES = "which unmasklab does not read; save it with float32, float16 or bfloat16 weights"


class Header(Settings):
    format_version: int = FORMAT_VERSION
    grammar: str
    #: Of the grammar's file, if it has one.
    fingerprint: str | None
    length: int = Field(ge=1, le=MAX_LENGTH)
    prior: Prior
    vocab_size: int = Field(ge=1)
    #: The id of each symbol. Version 1 has none.
    symbols: dict[str, int] | None = None
    shape: Shape
    #: What the trainer needs to go on.
    training: dict[str, Any] = Field(default_factory=dict)

    @property
    def epoch(self) -> int | None:
        """Up to 0.2.0, only the last checkpoint of a run says so."""
        history = self.training.get("history")
        return history[-1]["epoch"] if history else self.training.get("epoch")

    @property
    def lessons(self) -> Lessons | None:
        try:
            config = self.training["config"]
            return Lessons(length=self.length, train_split=config["data"]["train_split"], seed=config["seed"])
        except (KeyError, TypeError):
            return None


def upgrade(header: Header, grammar: Grammar) -> Header:
    """With today's fingerprint and with the ids that training used, if an earlier release trained it on `grammar`.

    This waits for the user's grammar: the one that the header names may have moved, or be a stranger's program.
    """
    trained_on, todays = header.fingerprint or header.grammar, {"fingerprint": grammar.fingerprint}
    if header.symbols is None and has_patterns(grammar.name):
        # Release 0.1.0 read some patterns otherwise, and did not store its ids.
        with suppress(InputError):
            then = released_form(grammar.name)
            if trained_on == (then.fingerprint or grammar.name):
                return header.model_copy(update=todays | {"symbols": Vocabulary.of(then.alphabet).ids})
    if header.fingerprint != grammar.fingerprint and trained_on in released_fingerprints(grammar):
        return header.model_copy(update=todays)
    return header


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header
    #: The network's weights, under NETWORK, and whatever else the trainer keeps.
    tensors: dict[str, Tensor]
    #: The ids of symbols that the grammar has gained since, by a correction.
    unseen: tuple[int, ...] = ()

    def save(self) -> None:
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in self.tensors.items()}
        CHECKPOINT.write(self.path, safetensors.torch.save(tensors, {METADATA_KEY: self.header.model_dump_json()}))

    def for_target(self, oracle: Oracle) -> "Checkpoint":
        """The same network, with its tokens at `oracle`'s ids. Refuses another grammar or prior."""
        before, now = self._ids_under(oracle.grammar), oracle.grammar.vocabulary.ids
        if self.header.prior != oracle.prior:
            raise InputError(
                f"the checkpoint {self.path} was trained under the prior {self.header.prior}; judge it under that"
            )
        if before == now and self.header.vocab_size == oracle.vocab_size:
            return self
        sources = {token: token for token in SPECIAL_NAMES} | {now[key]: before[key] for key in before.keys() & now}
        # A new symbol reads as a mask.
        rows = [sources.get(token, MASK) for token in range(oracle.vocab_size)]
        try:
            moved = {name: value[rows] for name, value in self.tensors.items() if _BY_TOKEN.fullmatch(name)}
        except IndexError:
            raise InputError(f"the checkpoint {self.path} is damaged: its weights do not fit its symbols") from None
        header = self.header.model_copy(update={"vocab_size": oracle.vocab_size, "symbols": now})
        return replace(self, header=header, tensors=self.tensors | moved, unseen=tuple({*now.values()} - {*sources}))

    def _ids_under(self, grammar: Grammar) -> dict[str, int]:
        """The ids that training used."""
        header = upgrade(self.header, grammar)
        if (header.fingerprint or header.grammar) != (grammar.fingerprint or grammar.name):
            other = "the rules or text that it has now" if header.grammar == grammar.name else grammar.name
            raise InputError(f"the checkpoint {self.path} was trained on the grammar {header.grammar}, not on {other}")
        return header.symbols or grammar.vocabulary.ids

    def denoiser(self, oracle: Oracle, device: str) -> NetworkDenoiser:
        fitted = self.for_target(oracle)
        if new := [symbol for symbol, token in oracle.grammar.vocabulary.ids.items() if token in fitted.unseen]:
            mend = "" if any(map(str.isascii, new)) else ", or give a Lark file the option alphabet=ascii"
            warnings.warn(
                f"the grammar has gained the symbols {''.join(new)[:40]!r} since {self.path} was trained. The network "
                f"never writes them, so its learning error is infinite; train it further{mend}",
                stacklevel=3,
            )
        # Strings were held out by a hash of their ids, which can't be followed once those have moved.
        lessons = self.header.lessons if fitted is self else None
        return NetworkDenoiser(fitted.network().to(devices.choose_device(device)), oracle, fitted.unseen, lessons)

    def network(self, prefix: str = NETWORK) -> Transformer:
        # Weights that are about to be replaced need no memory, and no numbers from the user's generator.
        with torch.device("meta"):
            network = Transformer(self.header.shape, self.header.vocab_size, self.header.length + 2)
        weights = {
            name.removeprefix(prefix): value.to(torch.float32, copy=True)
            for name, value in self.tensors.items()
            if name.startswith(prefix)
        }
        try:
            network.load_state_dict(weights, assign=True)
        except RuntimeError:
            raise InputError(f"the checkpoint {self.path} is damaged: its weights do not fit its header") from None
        if not all(value.isfinite().all() for value in weights.values()):
            raise InputError(f"the checkpoint {self.path} is damaged: some weights are not finite")
        return network


def read_checkpoint(path: Path) -> Checkpoint:
    return _parse(path, read_bytes(path))


@lru_cache(maxsize=2)
def _parse(path: Path, content: bytes) -> Checkpoint:
    try:
        tensors = safetensors.torch.load(content)
    except SafetensorError as error:
        if unknown := re.search("unknown variant `(.*?)`", str(error)):
            raise InputError(f"the checkpoint {path} has weights of the type {unknown[1]!r}, {_READ_TYPES}") from None
        raise InputError(f"the checkpoint {path} is cut short, or is no safetensors file: {error}") from None
    except KeyError as error:
        # The format has more types than the library can hand to torch.
        raise InputError(f"the checkpoint {path} has weights of the type {error}, {_READ_TYPES}") from None
    try:
        # The library gives metadata only from a file on disk. It lies in the JSON that follows the first 8 bytes.
        index = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        header = dict(json.loads(index["__metadata__"][METADATA_KEY]))
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not a checkpoint of unmasklab's; make one with `unmasklab train`") from None
    check_version(path, header.get("format_version"), FORMAT_VERSION)
    # Quantised weights mean nothing without their scales.
    if odd := next((name for name, tensor in tensors.items() if not tensor.is_floating_point()), None):
        raise InputError(f"the checkpoint {path} has {odd} of the type {tensors[odd].dtype}, {_READ_TYPES}")
    try:
        return Checkpoint(path, Header(**header), tensors)
    except InputError as error:
        raise InputError(f"the checkpoint {path} is damaged: {error}") from None


CHECKPOINT = FileKind("checkpoint", lambda path: bool(read_checkpoint(path)))
