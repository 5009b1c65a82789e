"""A version's page in MLflow and its report. Each opens with the version's present state."""

import contextlib
import html
import re
from pathlib import Path

from soyops.core.errors import SoyOpsError
from soyops.core.files import write_atomically
from soyops.core.text import markdown_text
from soyops.registry.client import Registry
from soyops.registry.layout import CHAMPION, LIFTED_TAG, REPORT_FILE, report_path
from soyops.registry.state import RegisteredModel
from soyops.registry.version import Version

_STATE_IN_DESCRIPTION = re.compile(r"^\*\*State: .*\n*", re.MULTILINE)
_STATE_IN_REPORT = re.compile(r'<body>\n(<p id="state".*?</p>\n)?', re.DOTALL)
_MAX_REASON = 300
_MAX_DESCRIPTION = 5000  # MLflow's column


def is_current(model: RegisteredModel, version: Version) -> bool:
    return version.description.startswith(_state_paragraph(model, version))


def update_page(registry: Registry, model: RegisteredModel, version: Version) -> None:
    """Hold the lock. Only the opening paragraph changes, so whatever people have written below it stays."""
    report = None
    with contextlib.suppress(SoyOpsError):  # a run that was killed may have left none
        report = registry.download(version, REPORT_FILE).read_text("utf-8")
    if (root := registry.connection.root) and (copy := report_path(root, version.name, version.number)).is_file():
        write_atomically(copy, _with_state(copy.read_text("utf-8", "replace"), model, version))
    write_page(registry, model, version, _STATE_IN_DESCRIPTION.sub("", version.description), report)


def write_page(registry: Registry, model: RegisteredModel, version: Version, text: str, report: str | None) -> str:
    """Hold the lock. Returns the report as it is stored. The description comes last, since `is_current` reads it."""
    registry.mark_rejection(version)
    if stored := _with_state(report or "", model, version):
        registry.upload(version, REPORT_FILE, stored)
    description = (_state_paragraph(model, version) + text)[:_MAX_DESCRIPTION]
    registry.client.update_model_version(version.name, str(version.number), description)
    return stored


def copy_report(registry: Registry, version: Version, root: Path) -> Path:
    """Into the workspace."""
    path = report_path(root, version.name, version.number)
    write_atomically(path, registry.download(version, REPORT_FILE).read_bytes())
    return path


def _state(model: RegisteredModel, version: Version) -> tuple[str, str]:
    """In a word or two, and then in sentences."""
    state, remarks = model.state(version.field), []
    if version.is_rejected:
        return "rejected", f"It is never served. The reason given: {version.rejection[:_MAX_REASON]}"
    if LIFTED_TAG in version.tags:
        remarks.append(f"An earlier rejection ({version.tags[LIFTED_TAG][:_MAX_REASON]}) was lifted.")
    if version.override:
        remarks.append(f"The gate was overridden. The reason given: {version.override[:_MAX_REASON]}")
    if version.number == state.champion:
        word, text = (
            "champion",
            f"It is approved, and is served{f' to the field {version.field}' if version.field else ''}.",
        )
        if _failed_gate(version):
            text += " It did not pass its latest gate, and is served until you approve another or roll back."
    elif state.refusal and state.aliases[CHAMPION] == version.number:
        word, text = "refused as champion", f"It has the alias, but is not served. {state.refusal}"
    elif model.is_approved(version):
        word, text = "former champion", "It was approved, but is no longer served."
    elif state.objection(version):
        word, text = "not approved", f"It is not served. `soyops models approve {version}` says what it lacks."
    else:
        word, text = "waiting for approval", f"To serve it, run `soyops models approve {version}`."
    return word, " ".join([text, *remarks])


def _failed_gate(version: Version) -> bool:
    return bool((verdict := version.verdict) and not verdict.passed)


def _state_paragraph(model: RegisteredModel, version: Version) -> str:
    word, text = _state(model, version)
    return f"**State: {word}.** {markdown_text(text)}\n\n"


def _with_state(report: str, model: RegisteredModel, version: Version) -> str:
    word, text = _state(model, version)
    style = {"champion": "caution" if _failed_gate(version) else "good", "rejected": "bad"}.get(word, "caution")
    banner = f'<body>\n<p id="state" class="banner {style}"><strong>State: {word}.</strong> {html.escape(text)}</p>\n'
    return _STATE_IN_REPORT.sub(lambda _: banner, report, count=1)
