"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter

import pytest
from conftest import ROOT

SOURCE = ROOT / "src/unmasklab"
#: Each imports only from those after it.
ORDER = [
    *("__main__", "cli", "report", "study", "harness", "training", "forecasting", "figures", "split", "bench"),
    *("generation", "pretrained", "networks", "planning", "metrics", "decoders", "decoding", "coupling", "guards"),
    *("constraints", "oracle", "targets", "languages", "runtime", "core"),
]
MODULES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(SOURCE.rglob("*.py"))
}


def imported_by(module):
    """Our own modules that it imports: at its top, inside a function, or only for their types."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            if node.module in MODULES:
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {module: set(imported_by(module)) for module in MODULES if module != "unmasklab"}


def layer(module):
    return module.partition(".")[2].partition(".")[0]


def loaded_by(program):
    command = [sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


@pytest.mark.parametrize("name", ORDER)
def test_imports_run_only_downward(name):
    below = ORDER[ORDER.index(name) :]
    used = {(module, other) for module in IMPORTS if layer(module) == name for other in IMPORTS[module]}
    assert not {(module, other) for module, other in used if layer(other) not in below}


def test_no_modules_import_each_other_in_a_circle():
    try:
        order = list(TopologicalSorter(IMPORTS).static_order())
    except CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))
    assert set(order) == set(IMPORTS)


def test_torch_loads_only_when_it_is_needed():
    program = (
        "import unmasklab as ul, unmasklab.cli, unmasklab.report.page; ul.decode, ul.generate, ul.load_model;"
        "unmasklab.cli.main('sample --grammar L3 --length 4 --decoder ar'.split())"
    )
    assert not {"torch", "transformers"} & loaded_by(program)


def test_constraints_need_neither_torch_nor_the_loop():
    loaded = loaded_by("\n".join(f"import {module}" for module in IMPORTS if layer(module) == "constraints"))
    assert not {"torch", "transformers"} & loaded
    assert {layer(module) for module in loaded & set(IMPORTS)} <= {"constraints", "languages", "runtime", "core"}


def test_the_tests_mirror_the_folders():
    assert {path.parent.name for path in ROOT.glob("tests/*/test_*.py")} <= set(ORDER)


def test_every_module_has_its_place():
    assert set(map(layer, IMPORTS)) == set(ORDER)
