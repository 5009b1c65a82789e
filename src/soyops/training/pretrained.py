"""Finding the backbone's weights, without importing torch."""

from pathlib import Path

from soyops.errors import InputError
from soyops.training.settings import TrainingSettings

_FILE = "model.safetensors"


def find_backbone_weights(settings: TrainingSettings) -> Path | None:
    """A relative path counts from the current folder, which is the workspace. None means random weights."""
    if settings.backbone_weights == "none" or settings.chosen_backbone is None:
        return None
    if settings.backbone_weights == "pretrained":
        return _from_hub(settings.chosen_backbone)
    path = Path(settings.backbone_weights).expanduser()
    if path.suffix != ".safetensors" or not path.is_file():
        raise InputError(
            f"{path} is not a .safetensors file. Set training.backbone_weights in soyops.yaml to one, "
            "or to pretrained or none."
        )
    return path


def _from_hub(backbone: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(f"timm/{backbone}", _FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(f"timm/{backbone}", _FILE))
    except Exception as error:  # the hub's client raises many types, some from its HTTP library
        raise InputError(
            f"The pretrained weights of {backbone} could not be downloaded ({type(error).__name__}). "
            f"{'' if '.' in backbone else 'Name a backbone with the tag of its weights, as in resnet18.a1_in1k. '}"
            f"On a machine with a network, save https://huggingface.co/timm/{backbone}/resolve/main/{_FILE} and set "
            "training.backbone_weights in soyops.yaml to that file. Or set it to none, to train from random "
            "weights, which gives a weaker model."
        ) from None
