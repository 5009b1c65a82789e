"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from soyops.core.errors import InputError
from soyops.data import BoxFormat, FormatName

if TYPE_CHECKING:
    from soyops.api.workspace import Workspace

Source = Annotated[Path | None, typer.Argument(metavar="[SRC]", help="Labelled photos to add first.")]
GroupBy = Annotated[str | None, typer.Option(metavar="REGEX", help="Finds the video, plot or plant in a photo's name.")]
Model = Annotated[
    str | None,
    typer.Option(metavar="NAME[:VERSION]", help="A version, or a bundle's folder. The default is the champion."),
]
Name = Annotated[str | None, typer.Option(help="The model's name in the registry.")]
ImageSize = Annotated[int | None, typer.Option(help="Scale each photo's longer side to this multiple of 32.")]
Epochs = Annotated[float | None, typer.Option(help="Train for this many epochs.")]
Minutes = Annotated[float | None, typer.Option(help="Train for this many minutes.")]
Steps = Annotated[int | None, typer.Option(help="Train for this many steps.")]
Field = Annotated[str | None, typer.Option(help="A field's name.")]
MinScore = Annotated[float | None, typer.Option(min=0, max=1, help="Replaces the bundle's thresholds.")]
GroundWidth = Annotated[
    float | None, typer.Option(metavar="METRES", help="The photo's width on the ground, for sizes and densities.")
]
MmPerPixel = Annotated[float | None, typer.Option(metavar="MM", help="The scale, as millimetres per pixel.")]
Marker = Annotated[bool, typer.Option("--marker", help="Take the scale from the sheet that `soyops sheet` writes.")]
Plots = Annotated[str | None, typer.Option(metavar="FILE", help="An orthomosaic's plots, as a map layer.")]
Grid = Annotated[float | None, typer.Option(metavar="METRES", help="The side of the weed grid's cells. Usually 1.")]
ModelMmPerPixel = Annotated[
    float | None, typer.Option(metavar="MM", help="The training photos' resolution, if the model does not record it.")
]
OUT_HELP = "Counts as .csv, or everything as .json. For an orthomosaic also .gpkg, .geojson, .html or a folder."
Host = Annotated[str | None, typer.Option(metavar="URL", help="Run it on this Kubeflow Pipelines, not here.")]
Address = Annotated[str, typer.Option(help="Any address but loopback needs SOYOPS_API_KEY.")]
Sam = Annotated[
    str,
    typer.Option(metavar="NAME|DIR", help="SAM 2.1 for the click tools: a name on Hugging Face, a folder, or none."),
]
Port = Annotated[int, typer.Option(min=1, max=65535)]
Yes = Annotated[bool, typer.Option("--yes", help="Delete it. Without this, it is only listed.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting, as in training.batch_size=8.")
]


_READING = {  # each is the setting of its name under `data`
    "skip_bad": Annotated[bool, typer.Option("--skip-bad", help="Go on without the photos that have problems.")],
    "unlabelled": Annotated[
        Literal["skip", "background"] | None, typer.Option(help="What to do with unlabelled photos.")
    ],
    "empty": Annotated[
        Literal["skip", "background"] | None, typer.Option(help="What to do with photos whose labels hold no box.")
    ],
    "exif_frame": Annotated[
        Literal["shown", "stored"] | None,
        typer.Option(help="Whether rotated photos were labelled as shown or as stored."),
    ],
    "format": Annotated[FormatName | None, typer.Option(help="Read only this format, if SRC has several.")],
    "box_format": Annotated[BoxFormat | None, typer.Option(help="What the four numbers of a Hugging Face box are.")],
    "mm_per_pixel": Annotated[
        float | None, typer.Option(metavar="MM", min=0.0001, help="The photos' ground resolution, for mosaics later.")
    ],
    "labels": Annotated[str | None, typer.Option(metavar="FILE", help="The map layer, where SRC is an orthomosaic.")],
    "class_column": Annotated[str | None, typer.Option(metavar="NAME", help="The column of --labels with the class.")],
    "labelled_area": Annotated[
        str | None, typer.Option(metavar="FILE", help="A map layer of the ground that is labelled completely.")
    ],
}


def reads_labels(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command every option that a refusal of a source can name. Those that were given are in `reading`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        reading = {name: value for name in _READING if (value := arguments.pop(name))}
        command(**arguments, reading=reading)

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "reading"]
    added = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=False if name == "skip_bad" else None, annotation=kind
        )
        for name, kind in _READING.items()
    ]
    with_options.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return with_options


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    from soyops.core.schema import parse_yaml

    changes = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} is not KEY=VALUE with a YAML value, as in training.batch_size=8.")
        changes[key] = parse_yaml(value, f"--set {key}")
    return changes


def workspace() -> "Workspace":
    """Imported here, so that `--help` loads nothing."""
    from soyops.api.workspace import Workspace

    return Workspace.find()
