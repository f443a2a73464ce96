import torch

from raysys.recommend import repeats
from raysys.recommend.fitting import Examples, fit_repeats, fit_scorer, fit_screen
from raysys.recommend.scorer import Scorer


def test_the_scorer_learns_which_signal_counts_for_warm_and_for_cold_items_and_their_shares():
    torch.manual_seed(0)
    first, second, cold = torch.randn(1500, 60), torch.randn(1500, 60), (torch.arange(60) >= 30).expand(1500, -1)
    signals, logits = torch.stack([first, second, cold]), torch.where(cold, 2 * second - 1, 2 * first)
    liked = torch.nn.functional.one_hot(torch.multinomial(logits.softmax(1), 1)[:, 0], 60).float()
    scorer = fit_scorer([Examples(signals, 0 * liked, liked)], {"first": 0.0, "second": 0.0, "cold": 0.0}, 0, 600)
    assert (scorer.network(signals).softmax(1) - logits.softmax(1)).abs().sum(1).mean() < 0.2


def test_without_examples_the_scorer_is_its_priors_and_it_is_stored_with_its_signals_in_order():
    fitted = fit_scorer([], {"z": 2.0, "a": -1.0}, 0, 10)
    restored = Scorer.from_state(dict(sorted(fitted.state().items())))
    assert restored.signals == ["z", "a"]
    assert restored.network(torch.tensor([[3.0], [1.0]])).tolist() == [5.0]


def test_the_network_for_repeats_learns_their_odds_against_new_items():
    torch.manual_seed(0)
    signals = torch.randn(len(repeats.PRIORS), 3000, 6)
    signals[-1] = 0
    logits = torch.nn.functional.pad(signals[1, :, :5] - 2, (0, 1))
    liked = torch.nn.functional.one_hot(torch.multinomial(logits.softmax(1), 1)[:, 0], 6).float()
    network = fit_repeats([Examples(signals, 0 * liked, liked)], 0, 600)
    found = torch.nn.functional.pad(network(signals)[:, :5], (0, 1)).softmax(1)
    assert (found - logits.softmax(1)).abs().sum(1).mean() < 0.2


def test_a_screens_linear_term_is_its_network_and_finds_the_signal_that_counts():
    signals = torch.randn(4, 200, 30, generator=torch.Generator().manual_seed(0))
    signals[3] = torch.arange(30) % 2
    liked = torch.nn.functional.one_hot((signals[2] * (1 - 2 * signals[3])).argmax(1), 30).float()
    scorer = fit_scorer([], dict.fromkeys(["audience", "borrowed", "peers", "cold"], 0.0), 0, 0)
    screen = fit_screen(scorer, [Examples(signals, 0 * liked, liked)], 0, 100)
    scores = screen.linear_term(list(signals[[0, 2, 3]]))
    torch.testing.assert_close(scores, screen(signals[[0, 2, 3]]), atol=1e-4, rtol=1e-4)
    assert (scores.argmax(1) == liked.argmax(1)).float().mean() > 0.8
