"""A checkpoint for the latest epoch and for the best. None depends on the number of workers."""

from pydantic import TypeAdapter

from raysys.model.folder import ENCODER, Epoch
from raysys.platform.locations import Location, remove, write_whole
from raysys.platform.rows import load_tensors, read_rows, save_tensors, write_rows
from raysys.training.learner import Learner

HISTORY = "epochs.json"
MOMENTS = "moments.safetensors"
EPOCHS = TypeAdapter(list[Epoch])


def best_epoch(epochs: list[Epoch]) -> int:
    """The one with the lowest validation loss, or the last if there was no validation."""
    scored = [(epoch.validation_loss, epoch.epoch) for epoch in epochs if epoch.validation_loss is not None]
    return min(scored)[1] if scored else len(epochs)


class Checkpoints:
    def __init__(self, folder: Location, rows: range) -> None:
        self.folder, self.rows = folder, rows

    def path(self, epoch: int) -> Location:
        return self.folder / f"epoch-{epoch}"

    def finished(self) -> list[Epoch]:
        path = self.folder / HISTORY
        return EPOCHS.validate_json(path.read_bytes()) if path.exists() else []

    def save(self, learner: Learner, epochs: list[Epoch]) -> None:
        """The epoch counts as finished only once every worker's rows are written."""
        group, folder = learner.group, self.path(len(epochs))
        weights, moments = learner.engine.weights(), learner.engine.moments()
        if group.rank == 0:
            remove(folder)
            save_tensors(weights, folder / ENCODER)
            save_tensors(moments, folder / MOMENTS)
        group.barrier()
        write_rows(folder, self.rows, learner.vocabulary.state())
        group.barrier()
        if group.rank == 0:
            write_whole(self.folder / HISTORY, EPOCHS.dump_json(epochs))
            for old in {len(epochs) - 1, best_epoch(epochs[:-1])} - {best_epoch(epochs)}:
                remove(self.path(old))

    def restore(self, learner: Learner, epoch: int, steps: int) -> None:
        folder = self.path(epoch)
        users = read_rows(folder, self.rows)
        learner.restore(load_tensors(folder / ENCODER), load_tensors(folder / MOMENTS), users, steps)
