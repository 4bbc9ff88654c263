"""`lm-eval`, which hands all its arguments to lm-evaluation-harness."""

from typing import Annotated

from cyclopts import App, Parameter

from unmasklab.core.errors import needs_extra

COLUMNS = {
    "task": "",
    "request_type": "",
    "requests": ",",
    "passes_per_request": ",.1f",
    "tokens_per_second": ",.1f",
    "seconds": ",.1f",
    "at_limit": ",",
    "truncated": ",",
    "resumed": ",",
}

app = App(
    name="lm-eval",
    help="Run lm-evaluation-harness on a masked model, with any decoder. It takes the harness's own flags.",
    help_flags=[],
    version_flags=[],
)


@app.default
def lm_eval(*arguments: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
    with needs_extra("lm-eval"):
        from unmasklab.harness.evaluation.launcher import run_harness

    if costs := run_harness(arguments):
        rows = [list(COLUMNS), *([format(cost[name], form) for name, form in COLUMNS.items()] for cost in costs)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        # In Markdown, like the harness's table above it.
        for row in rows:
            print("|" + "|".join(map(str.ljust, row, widths)) + "|")
