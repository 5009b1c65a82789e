from soyops.components.definition import component


@component
def no_model() -> str:
    """Stands in for a registered version's summary where there is none."""
    return "null"
