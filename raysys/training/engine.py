"""DeepSpeed ZeRO around the network. The user vocabulary stays outside it, since ZeRO would gather it whole."""

from typing import Any

import torch
from torch import Tensor

from raysys.audience.vocabulary import MOMENTS
from raysys.config import TrainSettings
from raysys.platform.group import Group
from raysys.platform.process import rare_collections
from raysys.platform.rows import Tensors


class Engine:
    @rare_collections()
    def __init__(
        self,
        network: torch.nn.Module,
        settings: TrainSettings,
        dtype: torch.dtype,
        device: torch.device,
        group: Group,
        decay: float = 0.0,
    ) -> None:
        import deepspeed

        # This optional CPU op would be compiled on first use, which needs a compiler and most of a minute.
        # Even reading the table of ops would probe them all, for a second.
        deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
        self.network, self.group = network.to(device), group
        self.trained = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        # DeepSpeed allocates whole buckets, and its default ones take gigabytes.
        bucket = min(50_000_000, 2 * sum(parameter.numel() for parameter in self.trained.values()))
        zero = {"stage": settings.zero_stage, "reduce_bucket_size": bucket, "allgather_bucket_size": bucket}
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": 0.0,  # its default would clip the network but not the vocabulary
            "bf16": {"enabled": dtype == torch.bfloat16},
            "zero_optimization": zero | ({"offload_param": {"device": "cpu"}} if settings.offload else {}),
            "zero_allow_untested_optimizer": True,
        }
        optimiser = torch.optim.AdamW(self.trained.values(), weight_decay=decay, fused=True)
        self.engine: Any = deepspeed.initialize(model=network, optimizer=optimiser, config=config)[0]

    def __call__(self, *inputs: object) -> Tensor:
        vectors = self.engine(*inputs)
        if vectors.requires_grad:
            # DeepSpeed averages the workers' gradients, but the objective is the sum of their losses.
            vectors = vectors.clone()
            vectors.register_hook(lambda gradient: gradient * self.group.size)
        return vectors

    def step(self, loss: Tensor, rate: float) -> None:
        """Also leaves the gradients of whatever else the loss depends on."""
        for parameters in self.engine.optimizer.param_groups:
            parameters["lr"] = rate
        self.engine.backward(loss)
        self.engine.step()

    def weights(self) -> Tensors:
        """The trained weights and the head's statistics, whole and in float32. Every worker must call it."""
        from deepspeed.utils import safe_get_full_fp32_param

        weights = {name: safe_get_full_fp32_param(parameter).clone() for name, parameter in self.trained.items()}
        return weights | {name: buffer for name, buffer in self.network.named_buffers() if name.startswith("head.")}

    def moments(self) -> Tensors:
        """Adam's state, whole, so that a run can resume on any number of workers."""
        from deepspeed.utils import safe_get_full_optimizer_state

        return {
            f"{key}.{name}": safe_get_full_optimizer_state(parameter, key).clone()
            for name, parameter in self.trained.items()
            for key in MOMENTS
        }

    def restore(self, weights: Tensors, moments: Tensors, steps: int, stand_in: tuple[object, ...]) -> None:
        """`stand_in` are any inputs of the network."""
        from deepspeed.utils import safe_set_full_fp32_param, safe_set_full_optimizer_state

        for name, parameter in self.trained.items():
            safe_set_full_fp32_param(parameter, weights[name].to(self.engine.device))
        # A step that changes nothing creates Adam's state, and copies the master weights into the network.
        self.step(0 * self(*stand_in).sum(), rate=0.0)
        for name, parameter in self.trained.items():
            for key in MOMENTS:
                safe_set_full_optimizer_state(parameter, moments[f"{key}.{name}"].to(self.engine.device), key)
        for state in self.engine.optimizer.optimizer.state.values():
            state["step"].fill_(steps)

    def close(self) -> None:
        self.engine.destroy()
