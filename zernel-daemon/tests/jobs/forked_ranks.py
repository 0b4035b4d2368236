"""Two ranks forked from a process that has already imported PyTorch, as notebooks launch them."""

import torch.multiprocessing
from training import clock, epoch, loader, model_and_optimizer


def train(_):
    epoch(*model_and_optimizer(), loader())
    clock.save()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
