import torch

from raysys.recommend import repeats
from raysys.recommend.fitting import Examples, fit_repeats, fit_scorer
from raysys.recommend.scorer import Scorer


def test_the_scorer_learns_which_signal_counts_for_warm_and_for_cold_items_and_their_shares():
    torch.manual_seed(0)
    signals = torch.randn(2, 2, 1500, 30)
    logits = torch.cat([2 * signals[0, 0], 2 * signals[1, 1] - 1], 1)
    liked = torch.nn.functional.one_hot(torch.multinomial(logits.softmax(1), 1)[:, 0], 60).float().split(30, 1)
    examples = [Examples(signals[kind], torch.zeros(1500, 30), liked[kind]) for kind in (0, 1)]
    scorer = fit_scorer([examples], {"first": 0.0, "second": 0.0}, 0, 600)
    scores = torch.cat([scorer.warm(signals[0]), scorer.cold(signals[1])], 1)
    assert (scores.softmax(1) - logits.softmax(1)).abs().sum(1).mean() < 0.15


def test_without_examples_the_scorer_is_its_priors_and_it_is_stored_with_its_signals_in_order():
    fitted = fit_scorer([], {"z": 2.0, "a": -1.0}, 0, 10)
    restored = Scorer.from_state(dict(sorted(fitted.state().items())))
    assert restored.signals == ["z", "a"]
    assert restored.cold(torch.tensor([[3.0], [1.0]])).tolist() == [5.0]


def test_the_network_for_repeats_learns_their_odds_against_new_items():
    torch.manual_seed(0)
    signals = torch.randn(len(repeats.PRIORS), 3000, 5)
    logits = torch.nn.functional.pad(signals[1] - 2, (0, 1))
    liked = torch.nn.functional.one_hot(torch.multinomial(logits.softmax(1), 1)[:, 0], 6).float()
    network = fit_repeats([(Examples(signals, torch.zeros(3000, 5), liked[:, :5]), liked[:, 5])], 0, 600)
    found = torch.nn.functional.pad(network(signals), (0, 1)).softmax(1)
    assert (found - logits.softmax(1)).abs().sum(1).mean() < 0.2
