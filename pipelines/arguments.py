"""A workspace's settings as a pipeline's arguments, and its data where the tasks find it."""

from typing import Any

from soyops.core.files import file_sha256
from soyops.core.names import field_key
from soyops.core.provenance import code_version
from soyops.storage.services import Services
from soyops.training.settings import TrainingSettings
from soyops.workspace.context import Context
from soyops.workspace.settings import ClusterSettings, Settings
from soyops.workspace.studies import Study, Trial

_SECTIONS = ("data", "augmentation", "training", "suppression", "export", "gate", "roles")


def fingerprint(context: Context, training: TrainingSettings) -> str:
    """Kubeflow's cache key leaves out imported code, and files that a step finds for itself."""
    weights, ancestry = context.backbone_weights(training), context.ancestry(training)
    inherited = [bundle.sha256 if bundle else "none" for bundle in (ancestry.parent, ancestry.teacher)]
    return " ".join([code_version(), file_sha256(weights) if weights else "none", *inherited])


def training_arguments(settings: Settings) -> dict[str, str]:
    return {"name": settings.name, **{section: getattr(settings, section).as_argument() for section in _SECTIONS}}


def ablation_arguments(
    settings: Settings, study: Study, study_run: str, trials: list[Trial], pin: str
) -> dict[str, Any]:
    return {"study": study.name, **trials_arguments(settings, study_run, trials, pin)}


def trials_arguments(settings: Settings, study_run: str, trials: list[Trial], pin: str) -> dict[str, Any]:
    shared = training_arguments(settings)
    return {
        **{key: shared[key] for key in ("name", "data", "gate", "roles")},
        "study_run": study_run,
        "trials": [trial.model_dump_json(exclude_defaults=True).encode().hex() for trial in trials],
        "data_pin": pin,
        "fingerprint": code_version(),
    }


def evolution_arguments(settings: Settings, field: str) -> dict[str, str]:
    needed = settings.model_copy(update={"services": Services(), "cluster": ClusterSettings()})
    return {
        "name": settings.name,
        "field": field_key(field),
        "fingerprint": code_version(),
        "data": settings.data.as_argument(),
        "settings": needed.as_argument(),
    }


def share_data(context: Context, arguments: dict[str, Any]) -> None:
    """Before a run that trains, so that no model names a data version that others cannot have."""
    from soyops.versioning.history import push
    from soyops.versioning.versions import read_pin

    if "fingerprint" in arguments and (remote := context.services.data_remote) and read_pin(context.folder):
        push(context.folder, remote)


def data_pin_of(context: Context, arguments: dict[str, Any]) -> str | None:
    """The version that a run trains on. A field's is made by its run, from the base champion's."""
    if "data_pin" in arguments or "fingerprint" not in arguments:
        return arguments.get("data_pin")
    champion = context.registry.champion(arguments["name"])
    return champion.data_pin if champion else None
