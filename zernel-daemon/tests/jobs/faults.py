"""Two ranks that catch an exception from each part of their loop, and train on.

After each exception they pause. A region that the exception had left open would swallow the pause.
"""

import time
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from own_clock import COLLECTIVE, COMPUTE, DATA, OPTIMIZER
from torch.utils.data import DataLoader
from training import Batches, backpropagate, clock, loss_of, network, run_as_rank, update

STEPS = 24
PAUSE = 0.05


class InjectedError(RuntimeError):
    pass


class FailingBatches(Batches):
    def __getitem__(self, index):
        if index % 4 == 1:
            raise InjectedError
        return super().__getitem__(index)


class FailingAdam(torch.optim.Adam):
    fails = False

    def step(self):
        if self.fails:
            self.fails = False
            raise InjectedError
        return super().step()


class FailsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(_, tensor):
        return tensor.clone()

    @staticmethod
    def backward(*_):
        raise InjectedError


@contextmanager
def failing(phase, error=InjectedError):
    try:
        with clock(phase):
            yield
    except error:
        time.sleep(PAUSE)
    else:
        raise AssertionError(f"nothing was raised in {phase}")


def time_out_in_a_collective():
    """Rank 1 joins only after rank 0 has given up waiting."""
    tensor = torch.ones(1)
    if dist.get_rank() == 0:
        work = dist.all_reduce(tensor, async_op=True)
        with failing(COLLECTIVE, RuntimeError):
            work.wait(timedelta(milliseconds=20))
        with clock(COLLECTIVE):
            dist.send(torch.ones(1), 1)
            work.wait()
    else:
        with clock(COLLECTIVE):
            dist.recv(torch.ones(1), 0)
            dist.all_reduce(tensor)


def train():
    model = network()
    optimizer = FailingAdam(model.parameters())
    batches = iter(DataLoader(FailingBatches(STEPS, 0.008), batch_size=None))
    for index in range(STEPS):
        if index % 4 == 1:
            with failing(DATA):
                next(batches)
            continue
        with clock(DATA):
            batch = next(batches)
        if index % 4 == 2:
            with failing(COMPUTE):
                FailsInBackward.apply(loss_of(model, batch)).backward()
        backpropagate(model, batch)
        with clock(COLLECTIVE):
            dist.all_reduce(model[0][0].weight.grad)
        if index % 4 == 0:
            time_out_in_a_collective()
        if index % 4 == 3:
            optimizer.fails = True
            with failing(OPTIMIZER):
                optimizer.step()
        update(optimizer)


if __name__ == "__main__":
    run_as_rank(train)
