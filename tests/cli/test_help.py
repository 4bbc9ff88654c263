"""`--help` lists the commands by what people come to do."""

import re

from unmasklab.cli import app


def test_each_command_has_one_line_under_one_of_three_uses(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    panels = dict(re.findall(r"╭─ (.+?) ─+╮\n(.*?)\n╰", cli("--help"), re.DOTALL)[:3])
    assert list(panels) == ["Design a sampler", "Run a model", "Get valid output"]
    design, run, valid = (re.findall(r"(?m)^│ ([a-z-]+)  +[A-Z].*\. *│$", panel) for panel in panels.values())
    assert (design[0], run[0], valid[0]) == ("sample", "generate", "mend")
    assert sorted(design + run + valid) == sorted(name for name in app if not name.startswith("-"))
