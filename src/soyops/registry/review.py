"""People's decisions on versions."""

from soyops.errors import GateError, InputError
from soyops.registry.layout import OVERRIDE_TAG, REJECTED_TAG
from soyops.registry.store import Registry
from soyops.registry.version import Version


def approve(registry: Registry, version: Version, override: str | None = None) -> bool:
    """Makes it the champion. Returns whether the override was needed; only then is it recorded."""
    if override is not None and not override.strip():
        raise InputError("An override needs a reason, which is kept with the version.")
    with registry.connection.lock:
        standing = registry.standing(version.name, version.field)
        version = registry.version(version.name, version.number)
        objection = version.objection(standing)
        if objection and not override:
            raise GateError(objection)
        registry.bundle(version)  # a damaged bundle must not become champion
        if objection and override:
            registry.set_tag(version, OVERRIDE_TAG, override)
        registry.crown(version, standing.history[: -1 if standing.last_champion == version.number else None])
        return objection is not None


def reject(registry: Registry, version: Version, reason: str) -> None:
    with registry.connection.lock:
        champion = registry.champion(version.name, version.field)
        if champion and champion.number == version.number:
            rollback = f"soyops models rollback {version.name}{' --field FIELD' if version.field else ''}"
            raise InputError(f"{version} is the champion. First approve another, or run `{rollback}`.")
        registry.set_tag(version, REJECTED_TAG, reason)
        registry.withdraw_candidate(version)


def rollback(registry: Registry, name: str, field: str | None = None, to_base: bool = False) -> Version:
    """Brings back the champion before this one. Repeated, it goes further back, and a field ends at the base."""
    with registry.connection.lock:
        existing = {version.number: version for version in registry.versions(name)}
        history = registry.standing(name, field).history
        earlier = [number for number in history[:-1] if number in existing]
        if field and not history:
            raise InputError(f"The field {field} has no model of its own. `soyops models list` shows those that do.")
        if field and (to_base or not earlier):
            base = registry.resolve(name)
            registry.hand_back(name, field)
            return base
        if not earlier:
            raise InputError(f"{name} has no earlier champion to go back to. `soyops models list` shows its versions.")
        version = existing[earlier[-1]]
        registry.bundle(version)
        registry.crown(version, earlier[:-1])
        return version
