"""The methods of `Workspace` that free disk space and rename a model."""

from soyops.api.base import Commands
from soyops.api.models import exact_version
from soyops.api.results.operations import Cleanup, Removal, Renamed
from soyops.core.errors import InputError
from soyops.core.names import parse_reference
from soyops.core.text import counted


class UpkeepCommands(Commands):
    """Without `yes`, `delete` and `clean` only say what would go."""

    def delete(self, *models: str, yes: bool = False) -> Cleanup:
        """Deletes versions with their files. Champions, former champions and other versions' ancestors are refused."""
        from soyops.workflows.delete import delete_versions

        if not models:
            raise InputError("Name the versions to delete. `soyops models list` shows them all.")
        context = self._context()
        versions = {str(version): version for version in (exact_version(context, model) for model in models)}
        sizes = delete_versions(context, list(versions.values()), yes)
        effect = "Its bundle and report go. Its curves stay in MLflow."
        items = [Removal(kind="version", what=name, bytes=size, effect=effect) for name, size in sizes.items()]
        return Cleanup(deleted=yes, items=items)

    def clean(self, *, old_data: bool = False, yes: bool = False) -> Cleanup:
        """Frees the space of what can be made again. `old_data` also takes removed photos that no model needs."""
        from soyops.workflows.clean import clean_workspace

        found = clean_workspace(self._context(), old_data, yes)
        items = [Removal(kind=one.kind, what=one.what, bytes=one.size, effect=one.effect) for one in found]
        return Cleanup(deleted=yes, items=items)

    def rename(self, old_name: str) -> Renamed:
        """Gives a model's versions, champions and review queues the name that soyops.yaml now has."""
        from soyops.workflows.rename import rename_model

        context = self._context()
        if parse_reference(old_name)[1] is not None:
            raise InputError("A model is renamed with all its versions. Give its name alone.")
        count, name = rename_model(context, old_name), context.model_name
        message = f"{old_name} is now {name}, with {counted(count, 'version')}. It is served at /v1/models/{name}."
        return Renamed(model=name, versions=count, message=message)
