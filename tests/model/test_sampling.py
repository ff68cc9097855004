"""What is drawn, against the distributions that transformers' warpers give."""

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from eft.nn import Decoder, Sampling

from .seeded import make_ours


def with_fixed_logits(logits):
    """The head has only a bias, so every token is a fresh draw from one distribution."""
    model = make_ours(width=16, depth=1, vocabulary=len(logits), headdim=32, d_state=4)
    model.lm_head.weight.data.zero_()
    model.lm_head.bias = torch.nn.Parameter(
        torch.nn.functional.pad(logits, (0, model.config.tokens - len(logits)))
    )
    return model


def draw(model, sampling, slots, steps):
    decoder = Decoder(model, slots)
    decoder.prefill(dict.fromkeys(range(slots), [0]))
    drawn = decoder.decode({slot: sampling._replace(seed=slot) for slot in range(slots)}, steps)
    return torch.tensor(list(drawn.values())).flatten()


def expect_shares(logits, sampling):
    warpers = [TemperatureLogitsWarper(sampling.temperature)]
    warpers += [TopKLogitsWarper(sampling.top_k)] if sampling.top_k else []
    warpers += [TopPLogitsWarper(sampling.top_p)] if sampling.top_p else []
    scores = logits.double()[None]
    for warper in warpers:
        scores = warper(None, scores)
    return scores[0].softmax(0)


SAMPLINGS = [
    Sampling(1.0),
    Sampling(0.5, top_k=7),
    Sampling(1.5, top_p=0.6),
    Sampling(2.0, top_k=20, top_p=0.5),
    Sampling(1.0, top_k=1),
    Sampling(1.0, top_p=1e-6),
    Sampling(3.0, top_k=10**6, top_p=1.0),
]


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=lambda sampling: str(sampling[:3]))
def test_shares(where, device, sampling):
    """The likely tokens lie in several of the sampler's blocks."""
    logits = torch.full((200 if device.is_simulated else 20000,), -40.0)
    logits[torch.randperm(len(logits))[:40]] = 2 * torch.randn(40)
    drawn = draw(with_fixed_logits(logits).to(where), sampling, 8, 12 if device.is_simulated else 300)
    expected = expect_shares(logits, sampling) * len(drawn)
    counts = torch.bincount(drawn, minlength=len(logits))
    assert not counts[expected == 0].any()
    assert ((counts - expected).abs() <= 4.5 * expected.sqrt() + 1.5).all()


def test_ties(where):
    logits = torch.zeros(300)
    logits[[290, 17, 130]] = 5
    logits[40] = -torch.inf
    model = with_fixed_logits(logits).to(where)
    assert draw(model, Sampling(), 1, 2).tolist() == [17, 17]
    assert set(draw(model, Sampling(1.0, top_k=2), 8, 6).tolist()) == {17, 130, 290}


@pytest.mark.parametrize("temperature", [1e-300, 1e-20, 1e-4])
def test_the_coldest_is_greedy(where, temperature):
    logits = torch.randn(100)
    assert set(draw(with_fixed_logits(logits).to(where), Sampling(temperature), 2, 3).tolist()) == {
        logits.argmax().item()
    }
