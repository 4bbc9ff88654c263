"""The search for a length, as a stage of the one loop."""

import pytest
from tiny_models import save_masked_lm

import unmasklab as ul
from unmasklab.decoding.chance import Chance
from unmasklab.decoding.loop import finish
from unmasklab.generation.lengths import LengthSearch


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ul.load_model(save_masked_lm(tmp_path_factory.mktemp("model")), device="cpu")


def test_all_that_the_search_changes_is_in_the_state(model, monkeypatch):
    searches, begin = [], LengthSearch.begin

    def noted(search, decoder, chance):
        searches.append((search.copy(), decoder))
        return begin(search, decoder, chance)

    monkeypatch.setattr(LengthSearch, "begin", noted)
    ul.generate(model, "the", ul.load_decoder("random", 6), max_new_tokens=40, regex="[a-z ]{12,}", find_length=True)
    ((search, decoder),) = searches
    changed = 0
    for seed in range(3):
        states = [begin(search.copy(), decoder, Chance(ul.Sampler(), seed, model.mask_id))]
        while not states[-1].done:
            states.append(ul.step(states[-1]))
        changed += len({state.tokens.shape for state in states}) > 1
        runs = [finish(state) for state in states]
        assert len({(run.tokens.tobytes(), run.reveal_step.tobytes(), *run.nfe, *run.rounds) for run in runs}) == 1
    assert changed
