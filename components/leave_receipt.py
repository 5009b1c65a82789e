from soyops.components.definition import component


@component
def leave_receipt(key: str, text: str) -> None:
    """Leaves one of a run's outputs in the shared storage, for whoever submitted it."""
    from soyops.components import task
    from soyops.core.events import step

    with step("leave-receipt"):
        task.context().store.write(key, text.encode())
