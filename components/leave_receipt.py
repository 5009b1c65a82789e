from soyops.components.definition import component


@component
def leave_receipt(key: str, text: str) -> None:
    """Leaves one of a run's outputs in the shared storage, for whoever submitted it."""
    from soyops.events import step
    from soyops.workspace import find_store

    with step("leave-receipt"):
        find_store().write(key, text.encode())
