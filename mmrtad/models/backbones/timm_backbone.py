"""Backbones from timm, and their pretrained weights."""

from collections.abc import Sequence
from pathlib import Path

from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmrtad.errors import InputError
from mmrtad.models.backbones.freezing import hold_norm_statistics

_WEIGHTS_FILE = "model.safetensors"
_REVISIONS = {  # so that a default gives the same run in years to come
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
}


def pretrained_state(source: str) -> dict[str, Tensor]:
    """The weights in a local folder, or else in the Hugging Face repository of that name."""
    from huggingface_hub import hf_hub_download
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    path = Path(source, _WEIGHTS_FILE)
    try:
        if not path.parent.is_dir():
            return load_file(
                hf_hub_download(source, _WEIGHTS_FILE, revision=_REVISIONS.get(source))
            )
        return load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    except Exception as error:  # the hub's client has error classes of its own
        if path.parent.is_dir():
            raise InputError(f"{source} holds no {_WEIGHTS_FILE}.") from error
        raise InputError(
            f"{source} is not a folder, and could not be fetched from huggingface.co; when offline,"
            f" put that repository's {_WEIGHTS_FILE} in a folder and give the folder's path."
        ) from error


def load_pretrained(network: nn.Module, source: str) -> None:
    """Load a folder's or a repository's weights into a timm network.

    Every tensor of the network must be there. Those of a classifier are left over.
    """
    saved, own = pretrained_state(source), network.state_dict()
    for key, tensor in own.items():
        if key not in saved or saved[key].shape != tensor.shape:
            raise InputError(f"The weights in {source} are for another network: {key} differs.")
    network.load_state_dict({key: saved[key] for key in own})


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """The feature maps of a timm network.

    Args:
        architecture: A name in `timm.list_models()`.
        init_cfg: `dict(type="Pretrained", checkpoint=...)` with a folder that holds
            `model.safetensors`, or the name of a Hugging Face repository that does. The
            layers that its `frozen` names keep those weights and their norms' statistics.
        norm_eval: Keep every BatchNorm's statistics as they are during training.
    """

    def __init__(
        self,
        architecture: str,
        out_indices: Sequence[int] = (2, 3, 4),
        init_cfg: dict | None = None,
        norm_eval: bool = False,
    ) -> None:
        import timm  # takes seconds, which models without it should not pay

        super().__init__(init_cfg)
        # timm would fetch a name such as `hf-hub:...`, and a model file may not fetch.
        if architecture not in timm.list_models():
            raise InputError(f"timm has no architecture named {architecture!r}.")
        self.network = timm.create_model(
            architecture, features_only=True, out_indices=tuple(out_indices)
        )
        self.frozen = (init_cfg or {}).get("frozen", ())
        self.norm_eval = norm_eval
        self.train()

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for name in self.frozen:
            self.network.get_submodule(name).eval().requires_grad_(False)
        if self.norm_eval:
            hold_norm_statistics(self)
        return self

    def init_weights(self) -> None:
        if isinstance(self.init_cfg, dict):
            load_pretrained(self.network, self.init_cfg["checkpoint"])

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network(x))
