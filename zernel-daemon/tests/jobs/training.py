"""The parts that the test loops share: a real model, slow data, and a timed step."""

import os
import time

import torch
import torch.distributed as dist
from own_clock import COLLECTIVE, COMPUTE, OPTIMIZER, Clock
from torch import nn
from torch.utils.data import DataLoader, Dataset

# An emulated machine needs a smaller model.
WIDTH = int(os.environ.get("ZERNEL_TEST_WIDTH", "1024"))
BATCH = 128

clock = Clock()
torch.set_num_threads(1)
torch.manual_seed(0)


class Batches(Dataset):
    """Whole batches that take a while to arrive."""

    def __init__(self, count, seconds):
        self.count = count
        self.seconds = seconds

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(index))


def loader(count=30, seconds=0.008, **options):
    return DataLoader(Batches(count, seconds), batch_size=None, **options)


def network():
    blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(3)]
    return nn.Sequential(*blocks)


def model_and_optimizer():
    model = network()
    return model, torch.optim.Adam(model.parameters())


def loss_of(model, batch):
    return (model(batch) - batch).square().mean()


def backpropagate(model, batch):
    with clock(COMPUTE):
        loss = loss_of(model, batch)
        loss.backward()
    clock.losses.append(loss.item().hex())
    return loss


def update(*optimizers):
    with clock(OPTIMIZER):
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    clock.steps += 1


def log():
    """Busy, so that only its place in the loop tells it from a forward."""
    until = time.perf_counter() + 0.003
    while time.perf_counter() < until:
        pass


def epoch(model, optimizer, batches):
    for batch in clock.batches(batches):
        backpropagate(model, batch)
        update(optimizer)
        log()


def run_as_rank(loop):
    dist.init_process_group("gloo")
    loop()
    with clock(COLLECTIVE):
        dist.barrier()
    clock.save()
    dist.destroy_process_group()
