from typing import NamedTuple

from kfp.dsl import Artifact, Output

from soyops.components.definition import component


@component
def gather_reviews(name: str, field: str, data_remote: str, settings: str, batch: Output[Artifact]) -> NamedTuple(  # type: ignore[valid-type]
    "Outputs",
    [
        ("is_due", bool),
        ("why_not", str),
        ("data_pin", str),
        ("augmentation", str),
        ("training", str),
        ("suppression", str),
        ("export", str),
    ],
):
    """If the field has enough new reviews, makes a DVC version of them and the base data."""
    from soyops.components import task
    from soyops.core.events import notice, step
    from soyops.reviews.queue import Queue
    from soyops.workflows.fine_tune import NotDue, gather
    from soyops.workflows.gate import compare_with_fields
    from soyops.workspace.settings import Settings

    with step("gather-reviews"):
        context, chosen = task.context(), Settings.model_validate_json(settings)
        registry, root, remote = context.registry, context.root, data_remote or context.services.data_remote
        for comparison in compare_with_fields(registry, name, chosen.gate, root, remote):
            notice(str(comparison))
        try:
            found = gather(registry, Queue.of(context.store, name, field), chosen, root, remote)
        except NotDue as cause:
            task.write(batch, "null")
            return False, str(cause), "none", "{}", "{}", "{}", "{}"
        task.write(batch, found.batch)
        sections = (getattr(found.settings, key) for key in ("augmentation", "training", "suppression", "export"))
        return True, "due", found.data_pin, *(section.as_argument() for section in sections)
