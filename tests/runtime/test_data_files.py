"""An edit of the data that a plug-in reads is an edit of the plug-in."""

from pathlib import Path

import pytest

import unmasklab as ul
from unmasklab.runtime.plugins import load_named, plugin_fingerprint

START = "import json\nimport numpy as np\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
WAYS = {
    "as it loads": ("n.txt", "N = int(Path('n.txt').read_text())\ndef value(): return N"),
    "by a variable": ("n.txt", "NAME = 'n.txt'\ndef value(): return json.loads(Path(NAME).read_text())"),
    "opened": ("n.txt", "def value():\n    with open('n.txt', 'rb') as file:\n        return json.load(file)"),
    "beside it": ("mine/data/n.txt", "def value(): return np.loadtxt(HERE / 'data' / 'n.txt')"),
    "in a helper": ("n.txt", "from reader import N\ndef value(): return N"),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine/data").mkdir(parents=True)


@pytest.mark.parametrize(("data", "plugin"), WAYS.values(), ids=WAYS)
def test_new_data_is_read_and_changes_the_fingerprint(data, plugin):
    Path("mine/plugin.py").write_text(START + plugin)
    Path("mine/reader.py").write_text(START + "N = np.loadtxt('n.txt')")
    fingerprints = []
    for number in (1, 22, 1):
        Path(data).write_text(str(number))
        assert load_named("mine/plugin.py:value", "function", callable)() == number
        fingerprints.append(plugin_fingerprint("mine/plugin.py:value"))
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]


@pytest.mark.parametrize("use", ["open(LOG, 'a').close()", "Path(LOG).write_text(Path(LOG).read_text() + '.')"])
def test_a_file_that_it_writes_does_not_count(use):
    Path("plugin.py").write_text(f"{START}LOG = 'log.txt'\ndef value(): {use}")
    before = plugin_fingerprint("plugin.py:value")
    Path("log.txt").write_text("called")
    assert plugin_fingerprint("plugin.py:value") == before


def test_a_resumed_sweep_measures_again():
    Path("plugin.py").write_text(
        f"{START}import unmasklab as ul\nclass Mine(ul.Decoder):\n    def step(self, view):\n"
        "        return ul.Step(reveal=view.best(view.prediction.entropy(), int(Path('n.txt').read_text())))"
    )
    config = {"grammars": "aNbN", "lengths": 8, "decoders": "plugin.py:Mine", "samples": 20}
    for slots_a_step, passes in ((1, 9), (10, 1)):
        Path("n.txt").write_text(str(slots_a_step))
        assert ul.sweep(config, "results")["nfe_all"].item() == passes
