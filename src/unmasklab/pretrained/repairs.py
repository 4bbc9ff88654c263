"""What a checkpoint's own code, written for transformers 4, needs on version 5."""

import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.utils import import_utils

IS_VERSION_5 = not transformers.__version__.startswith("4.")


def restore_imports() -> None:
    """LLaDA2's code asks whether torch.fx is there, only to register a function with it."""
    vars(import_utils).setdefault("is_torch_fx_available", lambda: False)


def load_repaired(kind: Any, config: Any, load_weights: Callable[[Any], tuple[Any, Any]]) -> tuple[Any, Any]:
    """`load_weights` gets a subclass of `kind` that loads as it did on version 4."""
    _restore_default_rope(kind, config)
    built = _without_weights(kind, config)
    tied = _tied_weights(built)

    class Repaired(kind):  # type: ignore[misc]
        __module__ = kind.__module__
        _tied_weights_keys = tied

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            self.all_tied_weights_keys = dict(tied)

        def tie_weights(self, missing_keys: set[str] | None = None, **_: Any) -> None:
            if missing_keys is not None:
                transformers.PreTrainedModel.tie_weights(self, missing_keys, recompute_mapping=False)

        def initialize_weights(self) -> None:
            """Old code would overwrite loaded weights here. A checkpoint that lacks any is refused."""

    network, report = load_weights(Repaired)
    # Buffers that are not in the checkpoint hold uninitialised memory.
    for name, module in built.named_modules():
        loaded = network.get_submodule(name)
        for key, value in vars(module).items():
            if isinstance(value, Tensor):
                setattr(loaded, key, value)
        for key in module._non_persistent_buffers_set:
            setattr(loaded, key, getattr(module, key))
    return network, report


def _restore_default_rope(kind: Any, config: Any) -> None:
    """Version 5 fills in `rope_scaling`, and has dropped the plain frequencies from its table."""
    code = vars(sys.modules[kind.__module__])
    # Code that was written for version 5 brings those frequencies, and reads the settings that were filled in.
    own_classes = (one for one in code.values() if isinstance(one, type) and one.__module__ == kind.__module__)
    if any("compute_default_rope_parameters" in vars(one) for one in own_classes):
        return
    if "rope_theta" in vars(config) and (getattr(config, "rope_scaling", None) or {}).get("rope_type") == "default":
        config.rope_scaling = None
    if "ROPE_INIT_FUNCTIONS" in code:
        # A copy, since an entry in the shared table would override other models' own frequencies.
        code["ROPE_INIT_FUNCTIONS"] = {"default": _plain_frequencies, **code["ROPE_INIT_FUNCTIONS"]}


def _plain_frequencies(config: Any, device: torch.device | None = None, **_: Any) -> tuple[Tensor, float]:
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    width = int(head * getattr(config, "partial_rotary_factor", 1))
    return 1 / config.rope_theta ** (torch.arange(0, width, 2, device=device).float() / width), 1.0


def _without_weights(kind: Any, config: Any) -> Any:
    """The network as its code builds it, with real buffers, and with weights that take no memory."""
    builder = threading.get_ident()

    def on_meta(_: nn.Module, __: str, weight: nn.Parameter) -> nn.Parameter | None:
        if weight.is_meta or threading.get_ident() != builder:
            return None
        return nn.Parameter(weight.to("meta"), weight.requires_grad)

    class Untied(kind):  # type: ignore[misc]
        __module__ = kind.__module__
        _tied_weights_keys = kind._tied_weights_keys if isinstance(kind._tied_weights_keys, dict) else None

        def init_weights(self) -> None:
            transformers.PreTrainedModel.tie_weights(self)

    with nn.modules.module.register_module_parameter_registration_hook(on_meta):  # type: ignore[arg-type]
        return Untied(config)


def _tied_weights(built: Any) -> dict[str, str]:
    """For each weight that is another's, the other's name."""
    first_names: dict[int, str] = {}
    tied = {}
    for name, weight in built.named_parameters(remove_duplicate=False):
        tied[name] = first_names.setdefault(id(weight), name)
    # Version 4 tied the output layer to the embedding by default, unless the code had a rule of its own.
    own_rule = type(built).tie_weights is not transformers.PreTrainedModel.tie_weights
    head = built.get_output_embeddings()
    if not own_rule and head is not None and getattr(built.config, "tie_word_embeddings", True):
        tied[first_names[id(head.weight)]] = first_names[id(built.get_input_embeddings().weight)]
    return {name: source for name, source in tied.items() if name != source}
