"""A PyTorch model with a pairgrad trunk learns the distances along a random chain from its contacts."""

import sys

import torch
from torch import Tensor, nn

import pairgrad.torch


def chains(count: int, length: int = 24) -> tuple[Tensor, Tensor]:
    points = nn.functional.normalize(torch.randn(count, length, 3), dim=-1).cumsum(1)
    distances = torch.cdist(points, points)
    return (distances < 2).long(), distances


def main() -> int:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(2, 16),
        pairgrad.torch.PairStack(16, blocks=2, heads=2, dropout=0),
        nn.LayerNorm(16),
        nn.Linear(16, 1),
        nn.Flatten(-2),
    )
    steps = 400
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for _ in range(steps):
        contacts, distances = chains(4)
        optimizer.zero_grad()
        nn.functional.l1_loss(model(contacts), distances).backward()
        optimizer.step()
        schedule.step()

    contacts, distances = chains(100)
    with torch.no_grad():
        error = nn.functional.l1_loss(model.eval()(contacts), distances).item()
    medians = torch.stack([distances[contacts == kind].median() for kind in (0, 1)])
    baseline = nn.functional.l1_loss(medians[contacts], distances).item()
    print(f"mean error {error:.2f} bonds; from each pair's own contact alone, {baseline:.2f}")
    return 0 if error < 0.6 * baseline else 1


if __name__ == "__main__":
    sys.exit(main())
