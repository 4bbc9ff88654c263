"""All that differs between families of masked models."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    auto_class: str = "AutoModel"
    #: For a checkpoint that does not state it.
    mask_id: int | None = None
    #: Whether output i predicts slot i + 1.
    shifted: bool = False
    #: How it is told of padding: by a (row, slot) mask, by a (row, 1, slot, slot) one, or not at all,
    #: so that only rows of one length may share a pass.
    padding: Literal["flat", "square"] | None
    #: Tokens that end a text, beside the checkpoint's own end and padding tokens.
    end_tokens: tuple[str, ...] = ()
    #: What its code, written for transformers 4, needs on version 5.
    on_transformers_5: Literal["runs", "repair", "refuse"] = "runs"

    @property
    def is_masked_lm(self) -> bool:
        return self.auto_class == "AutoModelForMaskedLM"


MASKED_LM = Family(name="masked language model", auto_class="AutoModelForMaskedLM", padding="flat")
#: By the `model_type` of the checkpoint's config, in lower case. Any other is a `MASKED_LM`.
FAMILIES = {
    "coda": Family(
        name="CoDA",
        mask_id=151669,
        shifted=True,
        padding=None,
        end_tokens=("<|im_end|>",),
        on_transformers_5="repair",
    ),
    "dream": Family(
        name="Dream",
        mask_id=151666,
        shifted=True,
        padding="square",
        end_tokens=("<|im_end|>",),
        on_transformers_5="refuse",
    ),
    # Its early revisions mishandle the attention mask.
    "llada": Family(
        name="LLaDA",
        mask_id=126336,
        padding=None,
        end_tokens=("<|eot_id|>",),
        on_transformers_5="refuse",
    ),
    # These mix neighbouring slots outside attention, so padding leaks past the mask.
    **dict.fromkeys(("convbert", "fnet", "funnel", "nystromformer", "yoso"), replace(MASKED_LM, padding=None)),
}
