"""The flags that several commands share, and a check on the flags of all."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, get_args

from cyclopts import App, ArgumentCollection, Parameter

from unmasklab.core.errors import InputError

Json = Annotated[bool, Parameter(help="Print one JSON object.")]
Workers = Annotated[int | None, Parameter(help="How many processes; one for each core by default.")]
GrammarSpec = Annotated[
    str,
    Parameter(
        help="A built-in name or label such as aNbN, L3 or sudoku; regex:PATTERN; ngram:file=F,order=N; "
        "a .lark, .cfg, .pcfg or .txt file; or file.py:name."
    ),
]
Length = Annotated[
    int | None, Parameter(help="The longest content; the canvas has two slots more. A task such as sudoku has its own.")
]
PriorName = Annotated[str, Parameter(help="strings (each valid string is as likely) or lengths (each length is).")]
DecoderSpec = Annotated[
    str, Parameter(help="name or name:key=value,key=value, such as gaussian:sigma=20. The name may be file.py:Class.")
]
StepBudget = Annotated[int | None, Parameter(help="The step budget, for decoders that take one.")]
SamplerFlag = Annotated[str, Parameter(help="categorical or greedy.")]
ProcessName = Annotated[
    str, Parameter(help="masked, or uniform: start from random tokens, with the decoder ancestral or renoise.")
]
Temperature = Annotated[float, Parameter(help="Below 1 sharpens categorical draws.")]
TopP = Annotated[float, Parameter(help="Draw from the fewest likeliest tokens that have this much probability.")]
Couple = Annotated[
    str | None,
    Parameter(help="Draw neighbouring slots together, by the pairs in: target, context, or a file of texts or counts."),
]
Seed = Annotated[int, Parameter(help="The seed of every random choice.")]
ModelName = Annotated[str, Parameter(help="A Hugging Face id, or a folder.")]
Device = Annotated[str, Parameter(help="auto, cpu, cuda, cuda:1, mps…")]
Dtype = Annotated[str, Parameter(help="auto, float32, bfloat16 or float16.")]
TrustRemoteCode = Annotated[
    bool, Parameter(help="Run the code that comes with the model, as CoDA, Dream and LLaDA need.")
]
CheckpointFile = Annotated[
    Path | None, Parameter(help="The network; by default the last checkpoint of the config's experiment.")
]
Outputs = Annotated[Path, Parameter(help="Where the experiment's folder is.")]
OtherSeed = Annotated[
    int | None, Parameter(help="Another seed than the config's. It adds -seedN to the experiment's name.")
]


def refuse_fractions(app: App, commands: Sequence[str], arguments: ArgumentCollection) -> None:
    """Cyclopts would round 8.9 to 9. It may read 8.0 and 1e4, and refuses other text by itself."""
    for argument in arguments:
        for token in argument.tokens if _takes_whole_numbers(argument.hint) else ():
            with suppress(InvalidOperation):
                if (number := Decimal(token.value)) != number.to_integral_value():
                    raise InputError(f"{argument.name} is {token.value}, but must be a whole number")


def _takes_whole_numbers(hint: object) -> bool:
    return hint is int or any(map(_takes_whole_numbers, get_args(hint)))
