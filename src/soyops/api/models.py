"""The methods of `Workspace` that list, judge, approve and export versions."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from soyops.api.base import Commands, PathLike, ReadingOptions, as_path, data_settings, optional_field
from soyops.api.results.base import Table
from soyops.api.results.models import (
    Approval,
    Decision,
    Evaluation,
    Export,
    GatedVersion,
    ImportedVersion,
    ModelVersion,
    Score,
    Scores,
    VersionDetails,
    Versions,
)
from soyops.core.errors import InputError, SoyOpsError
from soyops.core.names import parse_reference
from soyops.exporting.formats import Format
from soyops.workspace.context import Context

if TYPE_CHECKING:
    from soyops.api.results.comparison import ModelComparison
    from soyops.registry.version import Version


class ModelCommands(Commands):
    """A model is named as `NAME:VERSION`. Where a bare `NAME` or nothing is allowed, it means the champion."""

    def versions(self, name: str | None = None) -> Versions:
        """Lists every version, with its verdict."""
        registry = self._context().registry
        models = [registry.model(parse_reference(one)[0]) for one in ([name] if name else registry.names())]
        return Versions([ModelVersion.of(model.summary(number)) for model in models for number in model.versions])

    def show(self, model: str | None = None) -> VersionDetails:
        """A version's verdict, figures and lineage, and how it differed from the champion in shadow."""
        from soyops.evaluation.disagreement import DISAGREEMENT_COLUMNS, sum_by_champion
        from soyops.registry.layout import PARENT_TAG, REPORT_FILE, REVIEWS_TAG
        from soyops.workflows.gate import field_scores

        context = self._context()
        registry = context.registry
        version = registry.resolve(model or self._own_model(context))
        bundle, shadowed, compared = (
            registry.bundle(version),
            sum_by_champion(version.shadow_records),
            field_scores(version),
        )
        try:
            report = registry.download(version, REPORT_FILE)
        except SoyOpsError:  # its run was killed just before writing it
            report = None
        remarks = [part for one in shadowed for part in (one.headline, Table(DISAGREEMENT_COLUMNS, one.rows))]
        return VersionDetails.of(
            registry.summary(version),
            lineage=bundle.manifest.lineage.model_dump(),
            imported=bundle.manifest.imported and str(bundle.manifest.imported),
            shadow=[one.model_dump() for one in shadowed],
            parent=version.tags.get(PARENT_TAG),
            reviews=int(version.tags.get(REVIEWS_TAG, 0)),
            against_fields=[one.model_dump() for one in compared],
            bundle=bundle.folder,
            report=report,
            remarks=[*remarks, *map(str, compared)],
        )

    def gate(self, model: str | None = None) -> GatedVersion:
        """Judges a version again, on today's data, settings and champion."""
        from soyops.workflows.gate import regate

        context = self._context()
        version = context.registry.resolve(model or self._own_model(context))
        report = regate(context, version)
        return GatedVersion.of(context.registry.summary(version), report=report)

    def compare(self, first: str, second: str, *, top: int = 10) -> "ModelComparison":
        """Scores two versions on the test photos that neither learned from, and says how they were made differently.

        `top` is how many photos to list of those on which they disagree most.
        """
        from soyops.api.results.comparison import ModelComparison
        from soyops.workflows.compare import compare_versions

        context = self._context()
        ours, theirs = context.registry.resolve(first), context.registry.resolve(second)
        return ModelComparison(models=(str(ours), str(theirs)), **vars(compare_versions(context, ours, theirs, top)))

    def import_model(
        self,
        file: PathLike,
        *,
        classes: Sequence[str] | str | None = None,
        image_size: int | None = None,
        name: str | None = None,
    ) -> ImportedVersion:
        """Gates and registers a detector that was trained elsewhere, from its ONNX file.

        `classes` (all of them, in the model's order) and `image_size` are for a file that does not state them.
        """
        from soyops.workflows.import_model import import_model

        context = self._context({"name": name})
        names = [one.strip() for one in classes.split(",")] if isinstance(classes, str) else classes
        found = vars(import_model(context, as_path(file), names, image_size)).copy()
        return ImportedVersion.of(context.registry.summary(found.pop("version")), **found)

    def evaluate(
        self,
        source: PathLike,
        *,
        model: PathLike | None = None,
        group_by: str | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Evaluation:
        """Scores a model on a labelled folder as the gate would, and adds nothing."""
        from soyops.workflows.evaluate import evaluate_source

        context = self._context(data_settings(reading, group_by))
        found = evaluate_source(context, context.open_model(model or self._own_model(context))[0], as_path(source))
        return Evaluation(
            map50=found.map50,
            map50_95=found.map50_95,
            map50_interval=found.intervals[0],
            map50_95_interval=found.intervals[1],
            metrics=Scores(**found.metrics.model_dump()),
            learned_photos=found.learned_photos,
            warnings=_as_warnings(found.doubts),
        )

    def score(self, truth: PathLike, predictions: PathLike, *, min_score: float = 0.25) -> Score:
        """Scores any detector's COCO results against COCO annotations. `min_score` is for the counts, not for AP."""
        from soyops.data.coco_scoring import read_scoring_pair
        from soyops.evaluation.metrics import evaluate
        from soyops.evaluation.mismatches import find_mismatches

        classes, photos, truths, detections = read_scoring_pair(as_path(truth), as_path(predictions))
        metrics = evaluate(classes, truths, detections, [min_score] * len(classes)).metrics
        if metrics.map50 is None:
            raise InputError(f"{truth} has no boxes to score against. Give the labels first, then the detections.")
        doubts = find_mismatches(classes, photos, truths, detections)
        for message in doubts.values():
            self._notify(f"Warning: {message}")
        return Score(**dict(metrics), warnings=_as_warnings(doubts))

    def approve(self, model: str, *, override: str | None = None) -> Approval:
        """Makes a version the champion, which is the one that is served.

        Raises GateError if the gate objects, unless `override` gives a reason. One that was approved before needs none.
        """
        from soyops.registry import approval
        from soyops.workflows.evolve import compare_base_with_fields

        context = self._context()
        version = exact_version(context, model)
        overridden = approval.approve(context.registry, version, override)
        if version.is_rejected:
            self._notify(f"Its rejection ({version.rejection}) is lifted. Both reasons are recorded with the version.")
        elif overridden:
            self._notify("The gate objected. The override and its reason are recorded with the version.")
        compared = [] if version.field else compare_base_with_fields(context, version.name, self._notify)
        text = f"{version} is the champion{f' of the field {version.field}' if version.field else ''}."
        return Approval(
            **_named(version),
            overridden=overridden,
            against_fields=[one.model_dump() for one in compared],
            message="\n".join([text, *([] if overridden else _failed_since(version)), *map(str, compared)]),
        )

    def reject(self, model: str, *, reason: str = "no reason given") -> Decision:
        """Marks a version as not wanted. It is kept, but never served."""
        from soyops.registry import approval

        context = self._context()
        approval.reject(context.registry, version := exact_version(context, model), reason)
        text = f"{version} is rejected."
        if not (version.field or context.registry.champion(version.name)):
            text += f" {version.name} has no champion, so it is not served until you approve a version."
        return Decision(**_named(version), message=text)

    def rollback(self, name: str | None = None, *, field: str | None = None, to_base: bool = False) -> Decision:
        """Brings back the champion before this one. `to_base` hands a field back to the base champion."""
        from soyops.registry import approval

        if to_base and not field:
            raise InputError("--to-base needs --field.")
        context, field = self._context(), optional_field(field)
        version = approval.rollback(context.registry, name or self._own_model(context), field, to_base)
        text = f"{version} serves the field {field} again." if field else f"{version} is the champion again."
        message = "\n".join([text, *_failed_since(version)])
        return Decision(model=version.name, version=version.number, field=field, message=message)

    def export(
        self,
        model: str | None = None,
        *,
        out: PathLike | None = None,
        field: str | None = None,
        bento: bool = False,
        to: Format | None = None,
        int8: bool = False,
    ) -> Export:
        """Writes a folder that runs with no registry, no network and no torch. `bento` also builds a Bento.

        `to` writes a plain file for that runtime instead, which needs no SoyOps code. It raises GateError if that file
        does not pass the gate. `int8` takes the quantised network, for OpenVINO.
        """
        from soyops.workflows.export import build_bento, export_version

        if to and bento:
            raise InputError("A Bento runs SoyOps' own bundle. Give either --to or --bento.")
        if int8 and to != "openvino":
            raise InputError("--int8 needs --to openvino.")
        context = self._context()
        registry = context.registry
        version = registry.resolve(model or self._own_model(context), optional_field(field))
        folder = as_path(out) if out else Path(f"{version.name}-{version.number}{f'-{to}' if to else ''}")
        verdict = None
        if to:
            from soyops.workflows.export_plain import export_plain

            verdict = export_plain(context, version, to, int8, folder)
        else:
            export_version(registry, version, folder, bento)
        if version.is_rejected:
            self._notify(f"{version} was rejected ({version.rejection}).")
        elif not registry.model(version.name).is_approved(version):
            self._notify(f"Nobody has approved {version}. `soyops models show {version}` has its verdict.")
        tag = build_bento(folder) if bento else None
        lines = [f"Wrote {version} to {folder}. Its README.txt says how to run it."]
        lines += [f"Built the Bento {tag}. To serve it: bentoml serve {tag}"] if tag else []
        return Export(**_named(version), folder=folder, bento=tag, format=to, gate=verdict, message="\n".join(lines))


def exact_version(context: Context, model: str) -> "Version":
    if ":" not in model:
        raise InputError(f"Say which version, as in {model}:1. `soyops models list` shows them all.")
    return context.registry.resolve(model)


def _failed_since(version: "Version") -> list[str]:
    if not (rules := version.blocking_rules):
        return []
    return [
        f"Warning: it did not pass its latest gate ({rules}), and is served because it was approved before. "
        f"`soyops models show {version}` has the verdict."
    ]


def _named(version: "Version") -> dict[str, Any]:
    return {"model": version.name, "version": version.number, "field": version.field}


def _as_warnings(doubts: dict[str, str]) -> list[dict[str, str]]:
    return [{"kind": kind, "message": message} for kind, message in doubts.items()]
