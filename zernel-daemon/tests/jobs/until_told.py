"""Trains until the file `stop` exists, and then for ten more steps."""

import os
from pathlib import Path

from training import backpropagate, clock, loader, model_and_optimizer, update

if __name__ == "__main__":
    model, optimizer = model_and_optimizer()
    remaining = 10
    for batch in clock.batches(loader(10_000)):
        backpropagate(model, batch)
        update(optimizer)
        if clock.steps == 1:
            Path("trainer.pid").write_text(str(os.getpid()))
        os.write(1, f"step {clock.steps}\n".encode())
        remaining -= Path("stop").exists()
        if remaining == 0:
            break
    clock.save()
    print("finished", flush=True)
