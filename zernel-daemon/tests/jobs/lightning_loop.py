"""A stock Lightning trainer, which runs forward and backward as the optimizer's closure."""

import lightning
import torch
from own_clock import COMPUTE, OPTIMIZER
from training import clock, loader, loss_of, network


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = network()

    def training_step(self, batch):
        with clock(COMPUTE):
            # Lightning's own millisecond around the forward cannot be told from it.
            return loss_of(self.model, batch.repeat(8, 1))

    def backward(self, loss):
        with clock(COMPUTE):
            loss.backward()

    def optimizer_step(self, *args, **kwargs):
        with clock(OPTIMIZER):
            super().optimizer_step(*args, **kwargs)
        clock.steps += 1

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class TimedLoader:
    def __iter__(self):
        return clock.batches(loader(30, 0.02))


if __name__ == "__main__":
    lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True).fit(Module(), TimedLoader())
    clock.save()
