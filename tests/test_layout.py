"""The import order of docs/architecture.md."""

import ast

import pytest
from conftest import ROOT

SOURCE = ROOT / "src/unmasklab"
#: Each imports only from those after it.
ORDER = [
    *("__main__", "cli", "pretrained", "training", "report", "experiments", "networks", "planning", "metrics"),
    *(
        "decoders",
        "decoding",
        "oracle",
        "grammars",
        "tables",
        "protocols",
        "settings",
        "canvases",
        "yaml_files",
        "files",
    ),
    *("progress", "errors", "limits", "arrays"),
]
WITH_TORCH = ("pretrained", "training", "networks")
MODULES = [path for path in sorted(SOURCE.rglob("*.py")) if path != SOURCE / "__init__.py"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(path):
    return path.relative_to(SOURCE).parts[0].removesuffix(".py")


@pytest.mark.parametrize("name", ORDER)
def test_imports_run_only_downward(name):
    below = ORDER[ORDER.index(name) :]
    used = {(path.name, module) for path in MODULES if layer(path) == name for module in imports(path)}
    assert not {pair for pair in used if pair[1].startswith("unmasklab.") and pair[1].split(".")[1] not in below}
    assert name in WITH_TORCH or not {pair for pair in used if pair[1].split(".")[0] in ("torch", "transformers")}


def test_every_module_has_its_place():
    assert {layer(path) for path in MODULES} == set(ORDER)
