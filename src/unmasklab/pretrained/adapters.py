"""LoRA adapters and their kin, which hold a few weights and name the model that has the rest."""

from typing import Any

from unmasklab.core.errors import InputError, needs_extra

ADAPTER_FILE = "adapter_config.json"


def base_of(name: str, adapter: dict[str, Any]) -> str:
    if not isinstance(base := adapter.get("base_model_name_or_path"), str) or not base:
        raise InputError(f"{name} is an adapter that names no model; set base_model_name_or_path in its {ADAPTER_FILE}")
    return base


def with_adapter(network: Any, name: str, revision: str | None) -> Any:
    """The adapter is not merged: in 16 bits, that would round much of it away."""
    with needs_extra("hf"):
        import peft

    config = peft.PeftConfig.from_pretrained(name, revision=revision)
    _check_kind(name, config)
    wrapper = peft.PeftModel(network, config)
    report = wrapper.load_adapter(name, "default", torch_device="cpu", revision=revision)
    if misfits := sorted([*report.missing_keys, *report.unexpected_keys]):
        raise InputError(
            f"the adapter {name} does not fit {config.base_model_name_or_path}, as at {misfits[0]}; "
            f"name the model that it was trained on in its {ADAPTER_FILE}"
        )
    return wrapper.get_base_model()


def without_wrapper(network: Any) -> Any:
    """PEFT's wrapper hides the arguments of its network, which has the adapter's layers within it."""
    if not type(network).__module__.startswith("peft."):
        return network
    _check_kind(type(network).__name__, network.active_peft_config)
    return network.get_base_model()


def _check_kind(name: str, config: Any) -> None:
    if config.is_prompt_learning:
        raise InputError(f"{name} adds virtual tokens to the canvas; choose an adapter of weights, such as LoRA")
