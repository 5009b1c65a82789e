"""The whole loop on rendered trays of pods."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from soyops.api.results.base import Table
from soyops.api.results.models import ModelVersion, Run
from soyops.api.workspace import Workspace
from soyops.core.errors import InputError
from soyops.sample.export import write_sample
from soyops.sample.trays import CLASSES, render_tray
from soyops.serving.launch import running_service
from soyops.workspace.context import SETTINGS_FILE

_MODEL = "rendered-pods"
_UNSEEN_TRAY_SEED = 1  # the sample set is seed 0


class Demo(Run):
    counts: dict[str, int]
    rendered_counts: dict[str, int]

    def _parts(self) -> Sequence[str | Table]:
        rows = [[name, str(self.counts[name]), str(count)] for name, count in self.rendered_counts.items()]
        rows.append(["all", str(sum(self.counts.values())), str(sum(self.rendered_counts.values()))])
        further = f"To look further: cd {self.report.parents[1]}, then `soyops ui` or `soyops serve`."
        counts = Table(["Pods in a new tray", "Counted over HTTP", "Rendered"], rows)
        return [*ModelVersion._parts(self), counts, f"Report: {self.report}\n{further}"]


def run_demo(folder: Path, minutes: float, notify: Callable[[str], None]) -> Run:
    """Trains, gates, approves, serves, and counts one new tray over HTTP."""
    exists = (folder / SETTINGS_FILE).exists()
    space = Workspace(folder) if exists else Workspace.create(folder, preset="pods", settings={"name": _MODEL})
    if space.settings.name != _MODEL:
        raise InputError(f"{folder} is another job's workspace. Give the demo a new folder.")
    notify("Rendering trays of pods.")
    write_sample(space.root / "rendered")
    if not (run := space.run(space.root / "rendered", minutes=minutes)).passed:
        return run
    space.approve(run.reference)
    notify("Approved. Starting the service, and sending it a new tray.")
    pixels, truth = render_tray(_UNSEEN_TRAY_SEED, 0)
    Image.fromarray(pixels).save(photo := space.root / "new-tray.jpg", quality=92)
    with running_service(space.root) as client:
        answer = client.post(f"/v1/models/{_MODEL}/detect", content=photo.read_bytes()).raise_for_status().json()
    rendered = dict(zip(CLASSES, truth.counts(len(CLASSES)).tolist(), strict=True))
    return Demo(**dict(run), counts=answer["counts"], rendered_counts=rendered)
