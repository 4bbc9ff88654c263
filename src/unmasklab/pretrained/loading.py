"""Loading a checkpoint, or saying why it cannot serve."""

import logging
import shutil
import sys
import tempfile
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.utils import GENERATION_CONFIG_NAME
from transformers.utils.hub import cached_file

from unmasklab.core.errors import InputError, explain_memory, match_name, needs_extra
from unmasklab.networks.devices import choose_device
from unmasklab.pretrained import repairs
from unmasklab.pretrained.adapters import ADAPTER_FILE, base_of, with_adapter, without_wrapper
from unmasklab.pretrained.families import MASKED_LM, Facts, Family, known_family
from unmasklab.pretrained.identify import codec_of, family_of
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.pretrained.probe import first_line, reading_both_ways
from unmasklab.runtime.files import read_text
from unmasklab.runtime.records import parse_json

VERSION = transformers.__version__
#: Under these a checkpoint may name its own network, the likeliest to have an output layer first.
AUTO_CLASSES = ("AutoModelForMaskedLM", "AutoModelForCausalLM", "AutoModel")
DEVICE_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
DeviceMap = str | dict[str, Any] | None


@dataclass(frozen=True)
class ModelFiles:
    name: str
    revision: str | None
    trust_remote_code: bool

    def read(self, loader: Any, **options: Any) -> Any:
        options = {"revision": self.revision, "trust_remote_code": self.trust_remote_code, **options}
        return loader.from_pretrained(self.name, **options)

    def optional_json(self, file: str) -> dict[str, Any]:
        """As it stands. Empty if there is no such file, or no such model, which reading its config then explains."""
        optional = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
        try:
            path = cached_file(self.name, file, revision=self.revision, **optional)
        except (OSError, ValueError):
            return {}
        if not isinstance(content := parse_json(read_text(Path(path)), path) if path else {}, dict):
            raise InputError(f"{path} must hold a JSON object; check the model's files")
        return content

    def has_tokenizer(self) -> bool:
        return bool(self.optional_json("tokenizer_config.json"))

    def own_class(self, named: str) -> Any:
        """Runs the checkpoint's code."""
        return get_class_from_dynamic_module(named, self.name, revision=self.revision)


def load(
    given: ModelFiles, tokenizer: Any, device: str, dtype: str, facts: Facts, device_map: DeviceMap = None
) -> PretrainedModel:
    name, place = given.name, choose_device(device)
    with _quietly():
        adapter = given.optional_json(ADAPTER_FILE)
        files = replace(given, name=base_of(name, adapter), revision=adapter.get("revision")) if adapter else given
        stated = _read_config(files)
        family = family_of(files.name, stated, facts)
        own_class = _own_class(files, stated, family)
        with (
            _explain_failure(name, stated),
            explain_memory("try --dtype bfloat16, --device-map auto, or another --device"),
        ):
            config = _config(files, stated, family, own_class)
            if tokenizer is None:
                tokenizer = _tokenizer(given if adapter and given.has_tokenizer() else files, config, family)
            _check_tokenizer(tokenizer)
            # A mask id that only the config class supplies is a default, and no fact.
            described = _described(config) | {key: stated.get(key) for key in ("mask_token_id", "eos_token_id")}
            # Transformers' own reader refuses settings that mean nothing to us.
            codec = codec_of(name, described, files.optional_json(GENERATION_CONFIG_NAME), tokenizer, family, facts)
            network = _network(files, config, family, own_class, _choose_dtype(dtype, place))
            if adapter:
                network = with_adapter(network, name, given.revision)
            network = network.to(place) if device_map is None else _spread(network, device_map)
            family = reading_both_ways(name, network.eval(), codec, family)
    return PretrainedModel(name, network, codec, family, facts)


def adopt(given: Any, tokenizer: Any, device: str, dtype: str, facts: Facts) -> PretrainedModel:
    """A module that is already loaded."""
    network, compiled = _unwrapped(given)
    name = type(network).__name__
    if not isinstance(network, torch.nn.Module):
        raise InputError(f"load_model takes a hub id, a folder, or a torch module with its tokenizer, but not {name}")
    _check_tokenizer(tokenizer)
    config = _described(getattr(network, "config", None))
    family = family_of(name, config, facts)
    if family.name == "LLaDA2" and getattr(network.config, "_attn_implementation", None) == "eager":
        raise InputError(f"{name}'s eager attention misreads a block mask; load it with attn_implementation='sdpa'")
    codec = codec_of(name, config, _described(getattr(network, "generation_config", None)), tokenizer, family, facts)
    if device != "auto":
        network.to(choose_device(device))
    if dtype != "auto":
        network.to(getattr(torch, dtype))
    family = reading_both_ways(name, network.eval(), codec, family)
    return PretrainedModel(name, network, codec, family, facts, compiled)


def _unwrapped(network: Any) -> tuple[Any, Any]:
    """The network, whose config and arguments a wrapper hides; and the wrapper of `torch.compile`, if any."""
    if isinstance(network, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(network.module)
    if (inner := getattr(network, "_orig_mod", None)) is not None:
        return _unwrapped(inner)[0], network
    return without_wrapper(network), None


def _spread(network: Any, device_map: str | dict[str, Any]) -> Any:
    """After loading, so that repairs and adapters work on real weights."""
    with needs_extra("hf"):
        import accelerate

    if isinstance(device_map, str):
        way = match_name("device map", device_map, DEVICE_MAPS)
        # A layer's residual sum needs its parts on one device.
        layers = (layer for part in network.modules() if isinstance(part, torch.nn.ModuleList) for layer in part)
        whole = {"no_split_module_classes": list({type(layer).__name__ for layer in layers})}
        room = None
        if way != "sequential":
            room = accelerate.utils.get_balanced_memory(network, low_zero=way == "balanced_low_0", **whole)
        device_map = dict(accelerate.infer_auto_device_map(network, room, **whole))
        # It has been loaded, so the CPU has room for it.
        device_map = {part: "cpu" if place == "disk" else place for part, place in device_map.items()}
    if "disk" not in device_map.values():
        return accelerate.dispatch_model(network, device_map)
    folder = tempfile.mkdtemp(prefix="unmasklab-")
    weakref.finalize(network, shutil.rmtree, folder, ignore_errors=True)
    return accelerate.dispatch_model(network, device_map, offload_dir=folder)


def _tokenizer(files: ModelFiles, config: Any, family: Family) -> Any:
    if family.tokenizer and not files.has_tokenizer():
        return ModelFiles(family.tokenizer, None, False).read(transformers.AutoTokenizer)
    # The tokenizer of an architecture in transformers is there too.
    trusted = files.trust_remote_code and not family.equals
    return files.read(transformers.AutoTokenizer, config=config, trust_remote_code=trusted)


def _check_tokenizer(tokenizer: Any) -> None:
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise InputError(
            f"load_model needs a tokenizer from transformers, not {type(tokenizer).__name__}; "
            "give load_model(module, AutoTokenizer.from_pretrained(…))"
        )


def _described(config: Any) -> dict[str, Any]:
    """Some configs keep these under other names, or on their class."""
    aliased = ("model_type", "vocab_size", "max_position_embeddings")
    return getattr(config, "__dict__", {}) | {key: getattr(config, key) for key in aliased if hasattr(config, key)}


def _choose_dtype(dtype: str, device: torch.device) -> torch.dtype:
    if dtype != "auto":
        return getattr(torch, dtype)
    return torch.bfloat16 if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else torch.float32


def _read_config(files: ModelFiles) -> dict[str, Any]:
    """config.json as it stands, which runs no code."""
    name = files.name
    try:
        stated = transformers.PretrainedConfig.get_config_dict(name, revision=files.revision)[0]
    except (OSError, ValueError, TypeError) as error:
        problem = "cannot read" if Path(name).is_dir() else "cannot fetch"
        raise InputError(
            f"{problem} the model {name!r}: {first_line(error)}; give a hub id that you can reach, or a model's folder"
        ) from None
    if "model_type" not in stated:
        raise InputError(f"{name} has no config.json with a model_type; give a folder that save_pretrained wrote")
    kind = str(stated["model_type"])
    if kind not in transformers.CONFIG_MAPPING and not stated.get("auto_map") and not known_family(stated):
        raise InputError(
            f"transformers {VERSION} does not know the model type {kind!r} of {name}; "
            f"install the version that it was saved with ({stated.get('transformers_version', 'not stated')})"
        )
    return stated


def _own_class(files: ModelFiles, stated: dict[str, Any], family: Family) -> str | None:
    """The network's class in the checkpoint's code, or None if it is one of transformers'."""
    own_code, is_masked_lm = stated.get("auto_map") or {}, family.name == MASKED_LM.name
    autos = ["AutoModelForMaskedLM"] if is_masked_lm else AUTO_CLASSES
    named = [own_code[auto] for auto in autos if auto in own_code]
    if family.equals or (is_masked_lm and not named):
        return None
    if not named:
        raise InputError(f"{files.name} lacks {family.name}'s code: its config.json must name it under auto_map")
    if not files.trust_remote_code:
        raise InputError(f"{files.name} comes with its own code; read that, then pass --trust-remote-code to run it")
    return str(named[0])


def _config(files: ModelFiles, stated: dict[str, Any], family: Family, own_class: str | None) -> Any:
    if family.equals:
        own = ("model_type", "auto_map", "architectures", "attn_implementation")
        return transformers.AutoConfig.for_model(family.equals, **{key: stated[key] for key in stated.keys() - own})
    if own_class and (named := stated["auto_map"].get("AutoConfig")):
        # By its type, LLaDA-MoE would get the config of a LLaDA that was loaded earlier.
        return files.own_class(named).from_pretrained(files.name, revision=files.revision)
    return files.read(transformers.AutoConfig)


def _network(files: ModelFiles, config: Any, family: Family, own_class: str | None, dtype: torch.dtype) -> Any:
    options = {"config": config, "torch_dtype": dtype, "output_loading_info": True}

    def load_weights(kind: Any) -> Any:
        # Dream's own from_pretrained only adds its sampler's settings, and breaks when asked for the report.
        plain = vars(transformers.PreTrainedModel)["from_pretrained"].__func__
        return plain(kind, files.name, revision=files.revision, **options)

    if own_class is None:
        auto = transformers.AutoModelForCausalLM if family.equals else transformers.AutoModelForMaskedLM
        network, report = files.read(auto, **options)
    else:
        repairs.restore_imports()
        kind = files.own_class(own_class)
        # LLaDA refuses a cache, and version 5's configs lack this setting.
        config.update({"use_cache": False, **dict(family.config_options)})
        network, report = (
            repairs.load_repaired(kind, config, load_weights) if repairs.IS_VERSION_5 else load_weights(kind)
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{files.name} lacks weights, such as {missing[0]}; choose a checkpoint that was trained on masks"
        )
    if family.equals and (unused := sorted(report["unexpected_keys"])):
        raise InputError(
            f"{files.name} has weights that {family.equals} lacks, such as {unused[0]}; "
            "load it with its own code, and give load_model the module and its tokenizer"
        )
    return network


@contextmanager
def _explain_failure(name: str, stated: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    # Damaged files and a model's own code can raise anything.
    except Exception as error:
        saved_with = stated.get("transformers_version", VERSION)
        mend = "" if saved_with == VERSION else f", or try transformers {saved_with}, which it was saved with"
        raise InputError(
            f"cannot load {name} with transformers {VERSION}: {first_line(error)}; check its files{mend}"
        ) from error


@contextmanager
def _quietly() -> Iterator[None]:
    """What transformers warns of while loading is either checked here or harmless."""
    output: Any = transformers.logging
    verbosity, hide_bars = output.get_verbosity(), output.is_progress_bar_enabled() and not sys.stderr.isatty()
    output.set_verbosity(logging.ERROR)
    if hide_bars:
        output.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        output.set_verbosity(verbosity)
        if hide_bars:
            output.enable_progress_bar()
