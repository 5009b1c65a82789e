"""Finding the weights that training starts from, without importing torch."""

import hashlib
from pathlib import Path

from safetensors import SafetensorError, safe_open

from soyops.core.errors import InputError
from soyops.core.files import file_sha256, user_cache, write_atomically
from soyops.inference.learned import Seen
from soyops.models.architectures import SPROUT_DESIGNS
from soyops.storage.base import Store
from soyops.storage.services import store_at
from soyops.training.settings import TrainingSettings

_FILE = "model.safetensors"
SPROUT_WEIGHTS = Path(__file__).with_name("sprout.safetensors")  # a whole detector, made by benchmarks/pretrain.py


def find_backbone_weights(settings: TrainingSettings, base: Path = Path()) -> Path | None:
    """A relative path counts from `base`. None means random weights."""
    if settings.backbone_weights in ("none", "parent") or settings.chosen_backbone is None:
        return None
    is_plain_sprout = (settings.arch, settings.chosen_backbone) == ("sprout", SPROUT_DESIGNS["sprout"].backbone)
    if settings.backbone_weights == "pretrained" and is_plain_sprout:
        return SPROUT_WEIGHTS
    if settings.backbone_weights in ("pretrained", "imagenet"):
        return hub_weights(settings.chosen_backbone)
    if settings.backbone_weights.startswith("s3://"):
        return _from_store(settings.backbone_weights)
    path = base / Path(settings.backbone_weights).expanduser()
    if path.suffix != ".safetensors" or not path.is_file():
        raise InputError(
            f"{path} is not a .safetensors file. Set training.backbone_weights in soyops.yaml to one, "
            "or to pretrained, imagenet or none."
        )
    return path


def seen_in_pretraining(path: Path) -> Seen | None:
    """The real photos that a pretrained detector learned from. None for a file that holds only a backbone."""
    try:
        with safe_open(path, "numpy") as file:
            seen = (file.metadata() or {}).get("seen")
    except SafetensorError as error:
        raise InputError(f"{path} cannot be read ({error}). Mend training.backbone_weights in soyops.yaml.") from None
    return Seen.model_validate_json(seen) if seen else None


def share_backbone_weights(path: Path, store: Store) -> str:
    """For pods that have no internet. Returns the setting that finds them."""
    name = f"{file_sha256(path)}.safetensors"
    if name not in store.list("weights"):
        store.write(f"weights/{name}", path.read_bytes())
    return f"{store.url}/weights/{name}"


def _from_store(url: str) -> Path:
    folder, _, name = url.rpartition("/")
    path = user_cache() / "weights" / name
    if not path.is_file() or file_sha256(path) != path.stem:
        content = store_at(folder).read(name)
        if content is None or hashlib.sha256(content).hexdigest() != path.stem:
            raise InputError(f"{url} is missing, or is not named by its SHA-256. Delete it, and submit the run again.")
        write_atomically(path, content)
    return path


def hub_weights(backbone: str) -> Path:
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
