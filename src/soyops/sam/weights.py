"""Finding SAM's library and weights, without importing torch."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from soyops.core.errors import InputError

DEFAULT_SAM = "facebook/sam2.1-hiera-tiny"
HOW_TO_INSTALL = "Run `python -m pip install 'soyops[sam]'`."
_FILES = ("config.json", "model.safetensors")


def is_installed() -> bool:
    return find_spec("transformers") is not None


def origin_of(model: str) -> str:
    """The name under which its outlines are recorded, which holds no path of this machine."""
    folder = Path(model).expanduser()
    return f"SAM ({folder.resolve().name[:100]})" if folder.is_dir() else model


def find_weights(model: str, notify: Callable[[str], None]) -> Path:
    """A folder, or a name on Hugging Face, which is only asked for what this machine lacks."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if (folder := Path(model).expanduser()).is_dir():
        if missing := [file for file in _FILES if not (folder / file).is_file()]:
            raise InputError(f"{folder} has no {missing[0]}. Give --sam a folder with SAM 2.1's files.")
        return folder
    try:
        paths = [try_to_load_from_cache(model, file) for file in _FILES]
        if not all(isinstance(path, str) for path in paths):
            notify(f"Downloading {model} from Hugging Face, which is done only once.")
            paths = [hf_hub_download(model, file) for file in _FILES]
    except Exception as error:  # the hub's client raises many types, some from its HTTP library
        raise InputError(
            f"{model} is no folder, and could not be downloaded ({type(error).__name__}). On a machine with a network, "
            f"save {' and '.join(_FILES)} from https://huggingface.co/{DEFAULT_SAM}, and give their folder to --sam."
        ) from None
    return Path(str(paths[0])).parent
