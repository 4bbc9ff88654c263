"""A run's folder: released ones resume, nothing in one runs or is lost, and an edited config scores no old network."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from conftest import ROOT
from support import LAST, TINY, write_config

import unmasklab as ul
from unmasklab.bench.table import read_results
from unmasklab.cli import main
from unmasklab.networks.checkpoint import Checkpoint, read_checkpoint
from unmasklab.training.config import Config

SAMPLES = ROOT / "tests/samples"
MODELS, FIGURES = Path("outputs/tiny/models"), Path("outputs/tiny/figures")
SNAPSHOT, LOG = MODELS / "config_snapshot.yaml", FIGURES / "loss_log.txt"
MEASURING = [["eval", "--save"], ["investigate"], ["sweep", "--out-dir", "results", "--workers", 1]]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    main(["train", "--config", str(write_config(folder / "tiny.yaml")), "--out-dir", str(folder / "outputs")])
    (folder / "outputs/tiny/.lock").unlink(missing_ok=True)
    return folder


@pytest.fixture
def trained(finished, here):
    shutil.copytree(finished, here, dirs_exist_ok=True)


def unpack(release):
    shutil.copytree(SAMPLES / f"training_{release}", ".", dirs_exist_ok=True)
    Path("outputs").mkdir()
    shutil.move("tiny", "outputs")


def files():
    return {path: path.read_bytes() for path in Path("outputs").rglob("*") if path.is_file()}


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def rewrite_header(path, change):
    checkpoint = read_checkpoint(Path(path))
    header = checkpoint.header.model_dump(mode="json")
    change(header)
    Checkpoint(checkpoint.path, type(checkpoint.header)(**header), checkpoint.tensors).save()


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_released_folder_gives_its_saved_results_and_resumes(cli, release):
    unpack(release)
    (saved,) = (json.loads(path.read_text()) for path in FIGURES.glob("eval-*.json"))
    assert Config(**saved["config"]).data.train_split == 0.75
    (row,) = json.loads(cli("eval", "--config", "config.yaml", "--json"))["results"]
    assert {name: row[name] for name in saved["results"][0]} == pytest.approx(saved["results"][0])
    log = LOG.read_text()
    replace_in(Path("config.yaml"), "epochs: 4", "epochs: 6")
    assert cli("train", "--config", "config.yaml").startswith("epoch 6:")
    assert LOG.read_text().removeprefix(log).startswith("6\t")


def test_an_evaluation_of_format_2_holds_what_todays_does(cli):
    unpack("0.2.0")
    old = set(FIGURES.glob("eval-*.json"))
    cli("eval", "--config", "config.yaml", "--save")
    (new,) = set(FIGURES.glob("eval-*.json")) - old
    stored, today = (json.loads(path.read_text()) for path in (SAMPLES / "eval_v2.json", new))
    assert stored.pop("results")[0] == pytest.approx(today.pop("results")[0])
    for record in (stored, today):
        for key in ("config", "trained_with"):
            record[key] = Config(**record[key]).model_dump(exclude={"format_version"})
    assert stored == today


@pytest.fixture
def stranger():
    """A file that leaves a trace if it runs, and is a grammar, a decoder and a denoiser."""
    Path("stranger.py").write_text(f"open('ran', 'w').close()  # {Path.cwd()}\nit = None\n")
    yield "stranger.py:it"
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["stranger.py:it", " stranger.py:it ", "./stranger.py:"])
def test_a_checkpoint_never_runs_its_grammar(trained, stranger, refusal, name):
    rewrite_header(LAST, lambda header: header.update(grammar=name))
    with pytest.raises(ul.InputError, match="never runs code"):
        ul.load_checkpoint(LAST)
    sample = "sample", "--grammar", "L3", "--length", 8, "--decoder", "ar", "--denoiser", LAST
    for command in (sample, *([*command, "--config", "tiny.yaml"] for command in (["train"], *MEASURING))):
        assert "was trained on the grammar" in refusal(*command)


def test_a_pattern_that_looks_like_a_python_file_is_no_code(cli):
    cli("train", "--config", write_config(data={"grammar": "regex:a[.]?x.py:b"}, training={"epochs": 1}))
    assert ul.load_checkpoint(LAST).oracle.grammar.name == "regex:a[.]?x.py:b"


@pytest.mark.parametrize("key", ["grammar", "decoder", "sweep"])
@pytest.mark.parametrize("place", ["snapshot", "checkpoint"])
def test_a_stored_config_never_runs_what_it_names(trained, stranger, cli, refusal, place, key):
    def name_the_stranger(config):
        if key == "grammar":
            config["data"]["grammar"] = stranger
        else:
            config[key] = stranger if key == "decoder" else {"denoiser": stranger}

    if place == "snapshot":
        name_the_stranger(config := yaml.safe_load(SNAPSHOT.read_text()))
        SNAPSHOT.write_text(yaml.safe_dump(config, sort_keys=False))
    else:
        rewrite_header(LAST, lambda header: name_the_stranger(header["training"]["config"]))
    if key == "sweep":
        assert "epoch 4" in cli("train", "--config", "tiny.yaml")
    else:
        assert f"{key} = {stranger}" in refusal("train", "--config", "tiny.yaml")
    for command in (MEASURING[0], MEASURING[2]):
        cli(*command, "--config", "tiny.yaml")


def test_a_python_grammars_checkpoint_opens_once_the_user_names_it():
    unpack("0.2.0")
    with pytest.raises(ul.InputError) as refused:
        ul.load_checkpoint(LAST)
    assert "ul.Oracle(ul.load_grammar('walks.py:walks'), 6, 'strings')" in str(refused.value)
    network = ul.load_checkpoint(LAST, ul.Oracle(ul.load_grammar("walks.py:walks"), 6))
    assert network([network.blank]).probabilities().sum(axis=2) == pytest.approx(1)


def test_a_python_grammar_with_a_helper_keeps_its_released_checkpoint_but_new_ones_notice_an_edit(cli, refusal):
    shutil.copytree(SAMPLES / "training_0.2.0_helper", ".", dirs_exist_ok=True)
    MODELS.mkdir(parents=True)
    shutil.move("last.safetensors", MODELS)
    replace_in(Path("config.yaml"), "epochs: 1", "epochs: 2")
    assert cli("train", "--config", "config.yaml").startswith("epoch 2:")
    replace_in(Path("walk_limits.py"), "2", "1")
    assert "the rules or text that it has now" in refusal("eval", "--config", "config.yaml")


def add_a_column():
    LOG.write_text("".join(f"{line}\t{'mine' if line[0] == 'e' else 1}\n" for line in LOG.read_text().splitlines()))


def put_another_runs_checkpoint():
    shutil.copy(MODELS / "epoch_000004.safetensors", path := MODELS / "epoch_000008.safetensors")
    rewrite_header(path, lambda header: header["training"]["config"].update(seed=3))


USERS_DEEDS = {
    "a column in the log": (LOG, add_a_column),
    "a note under the log": (LOG, lambda: LOG.write_text(LOG.read_text() + "# promising\n")),
    "a number in the log": (LOG, lambda: replace_in(LOG, "\n4\t", "\n3\t")),
    "a comment in the snapshot": (SNAPSHOT, lambda: replace_in(SNAPSHOT, "seed: 0", "seed: 0  # lucky")),
    "notes in the snapshot": (SNAPSHOT, lambda: replace_in(SNAPSHOT, "notes: null", "notes: promising")),
    "another run's checkpoint": ("epoch_000008", put_another_runs_checkpoint),
} | {
    f"a text as {path.name}": (path, lambda path=path: path.write_text("mine\n"))
    for path in (LOG, SNAPSHOT, FIGURES / "plot.png", Path(LAST), MODELS / "epoch_000008.safetensors")
}


@pytest.mark.parametrize("deed", USERS_DEEDS)
def test_what_a_user_wrote_is_refused_before_any_file_changes(trained, refusal, deed):
    path, do = USERS_DEEDS[deed]
    do()
    before = files()
    assert Path(path).name in refusal("train", "--config", write_config(training={"epochs": 8}))
    assert files() == before


@pytest.mark.parametrize("path", [SNAPSHOT, LOG, FIGURES / "plot.png", MODELS / "epoch_000004.safetensors"], ids=str)
def test_a_first_run_replaces_no_file_of_the_users(refusal, path):
    path.parent.mkdir(parents=True)
    path.write_text("format_version: 1\n" + yaml.safe_dump(TINY))
    before = files()
    assert path.name in refusal("train", "--config", write_config())
    assert files() == before


def test_a_run_replaces_its_own_files_and_leaves_others_beside_them(trained, cli):
    LOG.write_text("".join(LOG.read_text().splitlines(keepends=True)[:-1]))
    LOG.chmod(0o600)
    others = [MODELS / name for name in ("epoch_best.safetensors", "epoch_000005.safetensors")]
    for path in others:
        path.write_text("mine")
    cli("train", "--config", write_config(training={"epochs": 6}, notes={"rate": 1e-3, "why": "no"}))
    Path(LAST).unlink()
    cli("train", "--config", write_config(training={"epochs": 6}))
    assert np.genfromtxt(LOG, names=True)["epoch"].tolist() == [2, 4, 6]
    assert LOG.stat().st_mode & 0o777 == 0o600
    assert [path.read_text() for path in others] == ["mine"] * 2


def test_results_go_beside_an_edited_evaluation_and_a_folder(trained, cli):
    cli("eval", "--config", "tiny.yaml", "--save")
    (saved,) = FIGURES.glob("eval-*.json")
    content = saved.read_text()
    saved.write_text("mine")
    cli("eval", "--config", "tiny.yaml", "--save")
    assert (saved.read_text(), saved.with_stem(saved.stem + "-2").read_text()) == ("mine", content)
    (FIGURES / "investigation.html").mkdir()
    assert "investigation-2.html" in cli("investigate", "--config", "tiny.yaml")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"architecture": "T5"}}, "model.architecture = classic, not T5"),
        ({"model": {"architecture": "RE"}}, "model.architecture = classic, not RE"),
        ({"model": {"n_layers": 2}}, "model.n_layers = 1, not 2"),
        ({"training": {"learning_rate": 0.5}}, "training.learning_rate = 0.01, not 0.5"),
        ({"training": {"loss_type": "eq9"}}, "training.loss_type = eq8, not eq9"),
        ({"training": {"epochs": 8}}, "training.epochs = 4, not 8"),
        ({"training": {"epochs": 2}}, "training.epochs = 4, not 2"),
        ({"data": {"train_split": 0.5}}, "data.train_split = 1.0, not 0.5"),
        ({"data": {"l": 10}}, "data.l = 8, not 10"),
        ({"schedule": {"type": "gaussian", "sigma": 2}}, "schedule = uniform, not gaussian"),
        ({"seed": 1}, "seed = 0, not 1"),
    ],
)
def test_an_edited_config_does_not_score_the_old_checkpoint(trained, refusal, changes, message):
    before = files()
    for command in MEASURING:
        assert message in refusal(*command, "--config", write_config(**changes))
    assert files() == before
    assert not Path("results").exists()


def test_a_deleted_key_is_an_edit_unless_the_config_tells_nothing_of_training(trained, cli, refusal):
    replace_in(Path("tiny.yaml"), "  n_layers: 1\n", "")
    assert "model.n_layers = 1, not 4" in refusal("eval", "--config", "tiny.yaml")
    brief = "data: {grammar: l3, l: 8}\nschedule: {type: gaussian, sigma: 2}\nseed: 5\npaths: {experiment_name: tiny}\n"
    Path("brief.yaml").write_text(brief)
    assert "unconditional" in cli("eval", "--config", "brief.yaml")
    Path("brief.yaml").write_text(brief + "model: {architecture: T5}")
    assert "classic, not T5" in refusal("eval", "--config", "brief.yaml")


def test_edits_to_evaluation_and_decoding_are_fine(trained, cli):
    evaluation = {"n_samples": 10, "lengths": [8, 10], "eval_dataset": "limited", "eval_every": 1}
    changes = {"decoder": "uniform", "temperature": 0.5, "model": {"T": 2}, "notes": "new", "device": "auto"}
    config = write_config(evaluation=evaluation, **changes)
    rows = json.loads(cli("eval", "--config", config, "--json"))["results"]
    assert [(row["length"], row["steps"]) for row in rows] == [(8, 2), (10, 2)]
    cli(*MEASURING[2], "--config", config)
    assert [row["denoiser"] for row in read_results(Path("results/results.csv"))] == [LAST]


def test_a_run_that_is_cut_short_is_measured_and_says_so(trained, cli):
    rewrite_header(LAST, lambda header: header["training"]["config"]["training"].update(epochs=8))
    with pytest.warns(UserWarning, match="4 of its 8 epochs"):
        cli("eval", "--config", write_config(training={"epochs": 8}))


def test_a_named_checkpoint_is_recorded_with_its_own_network_and_training(trained, cli):
    changes = {"model": {"architecture": "T5", "T": 2}, "training": {"learning_rate": 0.5}, "data": {"batch_size": 2}}
    path = MODELS / "epoch_000002.safetensors"
    cli("eval", "--config", write_config(**changes, seed=9), "--checkpoint", path, "--save")
    (saved,) = (json.loads(path.read_text()) for path in FIGURES.glob("eval-*.json"))
    assert (saved["checkpoint"], saved["epoch"]) == (str(path), 2)
    assert Config(**saved["trained_with"]) == Config(**TINY)
    assert Config(**saved["config"]) == Config(**TINY | {"seed": 9, "model": TINY["model"] | {"T": 2}})
    cli(*MEASURING[2], "--config", write_config(**changes, sweep={"checkpoint": str(path)}))
    assert [row["denoiser"] for row in read_results(Path("results/results.csv"))] == [str(path)]
