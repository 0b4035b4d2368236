"""Times steps that do next to nothing. With and without Zernel, the difference is its cost."""

import itertools
import statistics
import time

import torch
from torch.utils.data import DataLoader, TensorDataset

STEPS = 20_000


def main() -> None:
    torch.set_num_threads(1)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    ends = []
    for (batch,) in DataLoader(TensorDataset(torch.randn(STEPS, 4))):
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    steps = [end - begin for begin, end in itertools.pairwise(ends)]
    print(f"{1e6 * statistics.median(steps):.0f} µs a step")


if __name__ == "__main__":
    main()
