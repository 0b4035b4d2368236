"""An ordinary training job, which knows nothing of Zernel.

A small language model learns to predict the bytes of Python's own standard library. Its dataset
strips the comments from each file anew for every sample, which is slow, and Zernel shows how slow.
Compare the default with `--workers 1`.
"""

import argparse
import io
import random
import sysconfig
import tokenize
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

BYTE_VALUES = 256
CONTEXT = 128
WIDTH = 128
BATCH = 8


class SourceCode(Dataset[Tensor]):
    """Passages of `CONTEXT + 1` bytes."""

    def __init__(self, length: int) -> None:
        library = Path(sysconfig.get_path("stdlib"))
        self.files = sorted(p for p in library.glob("*.py") if 4_000 < p.stat().st_size < 30_000)
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Tensor:
        rng = random.Random(index)
        tokens = tokenize.tokenize(io.BytesIO(rng.choice(self.files).read_bytes()).readline)
        code = tokenize.untokenize(t for t in tokens if t.type != tokenize.COMMENT)
        start = rng.randrange(len(code) - CONTEXT)
        return torch.tensor(list(code[start : start + CONTEXT + 1]))


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(BYTE_VALUES, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, num_layers=2)
        self.head = nn.Linear(WIDTH, BYTE_VALUES)

    def forward(self, text: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, device=text.device)
        hidden = self.layers(self.embedding(text) + self.positions, mask, is_causal=True)
        logits: Tensor = self.head(hidden)
        return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--workers", type=int, default=0, help="processes that load data")
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    loader = DataLoader(SourceCode(args.steps * BATCH), BATCH, num_workers=args.workers)

    for step, passages in enumerate(loader, start=1):
        logits = model(passages[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), passages[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 20 == 0:
            print(f"step {step:4}  loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
