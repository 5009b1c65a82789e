"""What the commands that run a pipeline share."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from soyops.cli.verdicts import describe_version

if TYPE_CHECKING:
    from soyops.pipelines.local import LocalRunner
    from soyops.pipelines.remote import ClusterRunner
    from soyops.workspace import Workspace


def open_runner(workspace: "Workspace", host: str | None) -> "LocalRunner | ClusterRunner":
    if host:
        from soyops.pipelines.remote import ClusterRunner

        return ClusterRunner(workspace, host)
    from soyops.pipelines.local import LocalRunner

    return LocalRunner(workspace.root)


def save_registered_report(workspace: "Workspace", summary: dict[str, Any]) -> Path:
    from soyops.registry.pages import copy_report
    from soyops.registry.store import Registry

    registry = Registry.open(workspace.root)
    return copy_report(registry, registry.version(summary["model"], summary["version"]), workspace.root)


def describe_run(summary: dict[str, Any]) -> str:
    lines = [describe_version(summary), ""]
    if not summary["new"]:
        lines.append("This model was registered before, so there is no new version.")
    lines.append(f"Report: {summary['report']}")
    if summary["rejected"]:
        lines.append(f"It was rejected ({summary['rejected']}), so it is never served.")
    elif summary["gate"]["passed"] and not summary["was_champion"]:
        lines.append(f"To serve it: soyops models approve {summary['model']}:{summary['version']}")
    return "\n".join(lines)
