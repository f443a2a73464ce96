"""A checkpoint for the latest epoch and for the best. None depends on the number of workers."""

import shutil
from pathlib import Path

from pydantic import TypeAdapter
from safetensors.torch import load_file

from raysys.store.folder import ENCODER, Epoch
from raysys.store.rows import read_rows, save_tensors, write_rows
from raysys.training.learner import Learner

HISTORY = "epochs.json"
MOMENTS = "moments.safetensors"
EPOCHS = TypeAdapter(list[Epoch])


def best_epoch(epochs: list[Epoch]) -> int:
    """The one with the lowest validation loss, or the last if there was no validation."""
    scored = [(epoch.validation_loss, epoch.epoch) for epoch in epochs if epoch.validation_loss is not None]
    return min(scored)[1] if scored else len(epochs)


def write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    draft.replace(path)


class Checkpoints:
    def __init__(self, folder: Path, rows: range) -> None:
        self.folder, self.rows = folder, rows

    def path(self, epoch: int) -> Path:
        return self.folder / f"epoch-{epoch}"

    def finished(self) -> list[Epoch]:
        path = self.folder / HISTORY
        return EPOCHS.validate_json(path.read_bytes()) if path.exists() else []

    def save(self, learner: Learner, epochs: list[Epoch]) -> None:
        """The epoch counts as finished only once every worker's rows are written."""
        group, folder = learner.group, self.path(len(epochs))
        weights, moments = learner.engine.weights(), learner.engine.moments()
        if group.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)
            save_tensors(weights, folder / ENCODER)
            save_tensors(moments, folder / MOMENTS)
        group.barrier()
        write_rows(folder, self.rows, learner.user_state())
        group.barrier()
        if group.rank == 0:
            write_whole(self.folder / HISTORY, EPOCHS.dump_json(epochs))
            for old in set(self.folder.glob("epoch-*")) - {folder, self.path(best_epoch(epochs))}:
                shutil.rmtree(old)

    def restore(self, learner: Learner, epoch: int, steps: int) -> None:
        folder = self.path(epoch)
        users = read_rows(folder, self.rows, *learner.user_state_names())
        learner.restore(load_file(folder / ENCODER), load_file(folder / MOMENTS), users, steps)
