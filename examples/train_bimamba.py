"""Trains a small Bi-Mamba2 model, on a GPU if there is one.

    python examples/train_bimamba.py

Each sequence is blank but for one symbol, which the model must name at every position. Half of the positions
come before the symbol, so no causal model can get much more than half of them right.
"""

import argparse
import sys

import torch
import torch.nn.functional as F
from torch import nn

import eft.nn

SYMBOLS, WIDTH, LENGTH, BATCH = 8, 32, 32, 16


class Tagger(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.embedding = nn.Embedding(SYMBOLS + 1, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), eft.nn.BiMamba2(WIDTH, d_state=16, headdim=16, dt_min=0.02))
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, SYMBOLS))

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


def draw(count, device):
    symbols, places = (torch.randint(limit, (count, 1), device=device) for limit in (SYMBOLS, LENGTH))
    tokens = torch.full((count, LENGTH), SYMBOLS, device=device).scatter(1, places, symbols)
    return tokens, symbols.expand(-1, LENGTH)


def show_progress(step, steps, loss):
    bar = "#" * (30 * step // steps)
    print(f"\r[{bar:30}] {step}/{steps}  loss {loss:.3f}", end="\n" * (step == steps), file=sys.stderr)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    model = Tagger().to(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

    for step in range(1, options.steps + 1):
        tokens, targets = draw(BATCH, options.device)
        loss = F.cross_entropy(model(tokens).mT, targets)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        show_progress(step, options.steps, loss.item())

    tokens, targets = draw(256, options.device)
    with torch.no_grad():
        print(f"{(model(tokens).argmax(2) == targets).float().mean():.1%} right on new sequences")


if __name__ == "__main__":
    main()
