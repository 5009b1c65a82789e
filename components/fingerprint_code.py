from soyops.components.definition import component


@component
def fingerprint_code(fingerprint: str) -> str:
    """Adds the code that the tasks really run, since an image can change under its tag."""
    from soyops.core.provenance import code_version

    return f"{fingerprint} {code_version()}"
