"""People's decisions on versions."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from soyops.core.errors import GateError, InputError
from soyops.registry import layout, pages
from soyops.registry.client import Registry
from soyops.registry.layout import CANDIDATE, CHAMPION, for_field
from soyops.registry.state import RegisteredModel
from soyops.registry.version import Version


def approve(registry: Registry, version: Version, override: str | None = None) -> bool:
    """Makes it the champion. Returns whether the override was needed; only then is it recorded."""
    if override is not None and not override.strip():
        raise InputError("An override needs a reason, which is kept with the version.")
    with changing(registry, version.name) as model:
        version = registry.version(version.name, version.number)
        state = model.state(version.field)
        objection = state.objection(version)
        if objection and not override:
            raise GateError(objection)
        registry.bundle(version)  # a damaged bundle must not become champion
        if objection and override:
            registry.set_tag(version, layout.OVERRIDE_TAG, override)
        if version.is_rejected:
            registry.set_tag(version, layout.LIFTED_TAG, version.rejection)
            registry.delete_tag(version, layout.REJECTED_TAG)
        _promote(registry, version, state.history[: -1 if state.last_champion == version.number else None])
        return objection is not None


def reject(registry: Registry, version: Version, reason: str) -> None:
    """A champion can be rejected only if a rollback has nothing to put in its place."""
    with changing(registry, version.name) as model:
        state = model.state(version.field)
        if state.champion == version.number and (state.earlier or (version.field and model.champion())):
            rollback = f"soyops models rollback {version.name}{' --field FIELD' if version.field else ''}"
            raise InputError(f"{version} is the champion. First approve another, or run `{rollback}`.")
        registry.set_tag(version, layout.REJECTED_TAG, reason)


def rollback(registry: Registry, name: str, field: str | None = None, to_base: bool = False) -> Version:
    """Brings back the champion before this one, passing over rejected ones. A field ends at the base."""
    with changing(registry, name) as model:
        state = model.state(field)
        history, earlier = state.history, state.earlier
        if field and not history:
            raise InputError(f"The field {field} has no model of its own. `soyops models list` shows those that do.")
        if field and (to_base or not earlier):
            base = registry.resolve(name)
            _remove_champion(registry, model, field)
            return base
        if not earlier:
            raise InputError(
                f"{name} has no earlier champion to go back to, or only ones that were rejected. "
                "`soyops models list` shows its versions. To serve nothing, reject the champion."
            )
        version = model.versions[earlier[-1]]
        registry.bundle(version)
        _promote(registry, version, earlier[:-1])
        return version


@contextmanager
def changing(registry: Registry, name: str) -> Iterator[RegisteredModel]:
    """Every change goes through this. It holds the lock, and leaves the aliases, tags and pages in agreement."""
    with registry.connection.lock:
        yield synchronise(registry, registry.model(name))
        synchronise(registry, registry.model(name))


def synchronise(registry: Registry, model: RegisteredModel) -> RegisteredModel:
    """Writes down what reading only works out, as after an alias was moved in MLflow. Returns the model afterwards."""
    if not any(_unrecorded(registry, model)) and all(pages.is_current(model, one) for one in model.versions.values()):
        return model
    with registry.connection.lock:
        for write in _unrecorded(registry, registry.model(model.name)):
            write()
        model = registry.model(model.name)
        for version in model.versions.values():
            if not pages.is_current(model, version):
                pages.update_page(registry, model, version)
    return registry.model(model.name)


def _unrecorded(registry: Registry, model: RegisteredModel) -> Iterator[Callable[[], None]]:
    """A rejected version also loses its aliases, so that MLflow's own clients cannot load it by them."""
    for field in (None, *model.field_keys):
        state = model.state(field)
        if CANDIDATE in state.aliases and not model.candidate(field):
            yield partial(registry.remove_alias, model.name, for_field(CANDIDATE, field))
        if CHAMPION not in state.aliases:
            continue
        named, champion = model.versions[state.aliases[CHAMPION]], model.champion(field)
        if state.refusal and named.tags.get(layout.REFUSED_TAG) != state.refusal:
            yield partial(registry.set_tag, named, layout.REFUSED_TAG, state.refusal)
        if champion and (named.is_rejected or model.recorded_history(field)[-1:] != [champion.number]):
            yield partial(_promote, registry, champion, state.history[:-1])
        elif named.is_rejected:
            yield partial(_remove_champion, registry, model, field)


def _promote(registry: Registry, version: Version, earlier: list[int]) -> None:
    """The alias moves first. After a kill at any point, readers see either the old champion or the new one."""
    name, field = version.name, version.field
    registry.client.set_registered_model_alias(name, for_field(CHAMPION, field), str(version.number))
    registry.set_tag(version, layout.WAS_CHAMPION_TAG, "yes")
    history = json.dumps([*earlier, version.number])
    registry.client.set_registered_model_tag(name, for_field(layout.HISTORY_TAG, field), history)
    registry.delete_tag(version, layout.REFUSED_TAG)


def _remove_champion(registry: Registry, model: RegisteredModel, field: str | None) -> None:
    if (alias := for_field(CHAMPION, field)) in model.aliases:
        registry.remove_alias(model.name, alias)
    registry.client.set_registered_model_tag(model.name, for_field(layout.HISTORY_TAG, field), "[]")
