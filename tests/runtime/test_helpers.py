"""A plug-in imports the modules beside it, and an edit of one is an edit of the plug-in."""

import sys
from pathlib import Path

import pytest

import unmasklab as ul
from unmasklab.bench.fingerprints import fingerprint
from unmasklab.runtime.files import reading_from
from unmasklab.runtime.plugins import load_named, plugin_fingerprint

PLUGIN = """
import unmasklab as ul
from helper import count

class Mine(ul.Decoder):
    def step(self, view):
        return ul.Step(reveal=view.best(-view.prediction.entropy(), count()))
"""
WAYS = {
    "at the top": ("helper.py", "import helper\ndef value(): return helper.N"),
    "in a function": ("helper.py", "def value():\n    from helper import N\n    return N"),
    "through another": ("helper.py", "from middle import N\ndef value(): return N"),
    "by name": ("helper.py", "import importlib\ndef value(): return importlib.import_module('helper').N"),
    "by path": ("helper.py", "import runpy\ndef value(): return runpy.run_path(__file__[:-9] + 'helper.py')['N']"),
    "from a package": ("package/inner.py", "from package import N\ndef value(): return N"),
    "from a plain folder": ("plain/deep/inner.py", "from plain.deep import inner\ndef value(): return inner.N"),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(("helper", "plugin"), WAYS.values(), ids=WAYS)
def test_an_edit_of_a_helper_is_run_and_changes_the_fingerprint(helper, plugin):
    write("mine/plugin.py", plugin)
    write("mine/middle.py", "from helper import *")
    write("mine/package/__init__.py", "from .inner import N")
    fingerprints = []
    for number in (1, 2, 1):
        write(f"mine/{helper}", f"N = {number}")
        assert load_named("mine/plugin.py:value", "function", callable)() == number
        fingerprints.append(plugin_fingerprint("mine/plugin.py:value"))
    write("mine/unused.py", "N = 3")
    assert fingerprints[1] != fingerprints[0] == fingerprints[2] == plugin_fingerprint("mine/plugin.py:value")


@pytest.mark.parametrize("way", ["at the top", "in a function"])
def test_two_plugins_each_get_the_helper_beside_them(way):
    for number in (1, 2):
        write(f"{number}/plugin.py", WAYS[way][1])
        write(f"{number}/helper.py", f"N = {number}")
    Path("link.py").symlink_to("2/plugin.py")
    functions = [load_named(f"{file}:value", "function", callable) for file in ("1/plugin.py", "link.py")]
    assert [function() for function in functions * 2] == [1, 2, 1, 2]


def test_a_helper_elsewhere_on_the_path_counts_even_if_the_user_imported_it(monkeypatch, tmp_path):
    write("mine/plugin.py", "import far_away\ndef value(): return far_away.N")
    write("library/far_away.py", "N = 1")
    monkeypatch.syspath_prepend(tmp_path / "library")
    monkeypatch.setitem(sys.modules, "far_away", __import__("far_away"))
    before = plugin_fingerprint("mine/plugin.py:value")
    write("library/far_away.py", "N = 2")
    assert load_named("mine/plugin.py:value", "function", callable)() == 2
    assert plugin_fingerprint("mine/plugin.py:value") != before


def test_helpers_travel_with_the_plugin():
    write("plugin.py", WAYS["at the top"][1])
    write("helper.py", "N = 7")
    with reading_from({}):
        plugin_fingerprint("plugin.py:value")
        Path("helper.py").unlink()
        assert load_named("plugin.py:value", "function", callable)() == 7


def test_a_resume_measures_again_what_an_edited_helper_changed():
    write("mine/plugin.py", PLUGIN)
    grid = {"grammar": "L4", "length": 8, "decoders": ["mine/plugin.py:Mine", "ar"], "samples": 40}
    write("mine/helper.py", "def count(): return 9")
    old = ul.sweep(grid, "out")
    write("mine/helper.py", "def count(): return 1")
    new = ul.sweep(grid, "out")
    assert new.equals(ul.sweep(grid))
    assert old["accuracy"][0] < new["accuracy"][0] == 1
    assert ul.read_results("out/set_aside.csv")["accuracy"].to_list() == [old["accuracy"][0]]


def test_an_object_that_imports_a_module_inside_a_function_changes_with_it(monkeypatch, tmp_path):
    def value():
        from late_helper import N

        return N

    write("late_helper.py", "N = 1")
    monkeypatch.syspath_prepend(tmp_path)
    before = fingerprint(value)
    assert (value(), fingerprint(value)) == (1, before)
    sys.modules.pop("late_helper")
    write("late_helper.py", "N = 20")
    assert fingerprint(value) != before
