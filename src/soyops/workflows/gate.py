"""Gathering the evidence for the gate, with the registry's champions as the baselines."""

import tempfile
from dataclasses import replace
from pathlib import Path

from soyops.core.errors import InputError
from soyops.core.roles import Roles
from soyops.core.schema import Frozen
from soyops.data.dataset import Dataset
from soyops.data.store import load_dataset
from soyops.evaluation.assessment import Assessment, assess
from soyops.evaluation.metrics import Metrics
from soyops.evaluation.significance import Difference
from soyops.gate.comparison import compare, compare_in_each_precision
from soyops.gate.rules import BASE_RULES, FIELD_RULES, Evidence, judge, judged_classes, map50
from soyops.gate.verdict import GateSettings, Verdict, figure
from soyops.inference.bundle import Bundle
from soyops.registry.client import Registry
from soyops.registry.layout import AGAINST_FIELD_TAG, for_field
from soyops.registry.pages import copy_report
from soyops.registry.version import Version
from soyops.versioning.versions import current_pin, laid_out, pin_hash
from soyops.workspace.context import Context
from soyops.workspace.settings import Settings

_REVIEWS_ONLY_STEPS, _WARM_UP_STEPS = 60, 5


def gate_base_model(
    registry: Registry,
    name: str,
    bundle: Bundle,
    assessment: Assessment,
    dataset: Dataset,
    data_hash: str,
    settings: GateSettings,
    roles: Roles,
) -> Verdict:
    on_base = []
    if number := registry.state(name).last_champion:
        champion = registry.bundle(registry.version(name, number))
        if champion.sha256 != bundle.sha256:
            on_base = [compare(bundle, champion, number, dataset, "fp32", assessment)]
    verdict = judge(Evidence(assessment, data_hash, settings, roles, on_base), BASE_RULES)
    return verdict.model_copy(update={"training_data_known": not bundle.manifest.imported})


def gate_field_model(
    registry: Registry, name: str, bundle: Bundle, assessment: Assessment, dataset: Dataset, settings: Settings
) -> Verdict:
    """On the base test set the baseline is always the base champion, so that losses cannot add up over generations."""
    field = dataset.field_part().photos[0].field
    state = registry.state(name, field)
    if not (base := state.base_champion):
        raise InputError(f"{name} has no champion for a field's model to be compared with. Approve one.")
    baseline = state.baseline or base
    if registry.version(name, baseline).bundle_hash == bundle.sha256:
        baseline = base
    bundles = {number: registry.bundle(registry.version(name, number)) for number in {baseline, base}}
    on_base = compare_in_each_precision(bundle, bundles[base], base, dataset.base_part())
    reviews, base_test = dataset.field_part().subset("train"), on_base[0].photos
    evidence = Evidence(
        assessment,
        bundle.manifest.lineage.data_hash,
        settings.gate,
        settings.roles,
        on_base,
        field_name=field,
        field_settings=settings.evolution,
        on_field=compare_in_each_precision(bundle, bundles[baseline], baseline, dataset.field_part()),
        reviewed_boxes=dict(zip(dataset.classes, reviews.box_counts().tolist(), strict=True)),
    )
    if settings.evolution.min_agreement and base_test.box_counts().any():
        evidence = replace(evidence, reviews_only=_score_reviews_only(bundle, bundles[base], reviews, base_test))
    return judge(evidence, FIELD_RULES)


def _score_reviews_only(candidate: Bundle, base: Bundle, reviews: Dataset, base_test: Dataset) -> Metrics:
    """Of a copy of the base that is trained briefly on the reviews, and then thrown away."""
    from soyops.training.ancestry import Ancestry
    from soyops.training.plan import plan_training
    from soyops.training.trainer import train
    from soyops.training.validation import TorchRuntime, Validator
    from soyops.training.weights import load_network

    lineage = candidate.manifest.lineage
    budget = {"steps": min(_REVIEWS_ONLY_STEPS, lineage.steps)}
    changes = {"budget": budget, "warm_up_steps": _WARM_UP_STEPS, "device": "auto", "keep": "last"}
    settings = Settings.model_validate(lineage.settings).changed(
        {"training": changes, "augmentation.field_share": 0}, ""
    )
    scored = replace(base_test, photos=tuple(replace(photo, split="validation") for photo in base_test.photos))
    # The trainer wants something to validate on. It keeps the last step whatever the score, so one photo is enough.
    dataset = replace(reviews, photos=(*reviews.photos, max(scored.photos, key=lambda one: (~one.boxes.ignore).sum())))
    training, plan = settings.training, plan_training(dataset, settings.augmentation)
    with tempfile.TemporaryDirectory() as scratch:
        train(dataset, plan, training, settings.suppression, Path(scratch), Ancestry(base))
        network = load_network(Path(scratch), training.arch, training.backbone, len(dataset.classes))
    return Validator(scored, candidate.manifest.processing).score(TorchRuntime(network))


def regate(context: Context, version: Version) -> Path:
    """Judges a version again, on today's data, settings and champion. Returns where the new report is.

    A field's version is judged on its own data.
    """
    from soyops.workflows.register import Judged, publish_verdict  # it loads Matplotlib

    root, settings, registry = context.folder, context.settings, context.registry
    bundle = registry.bundle(version)
    if version.field:
        with laid_out(version.data_pin, root, context.services.data_remote) as dataset:
            assessment = assess(bundle, dataset.field_part())
            verdict = gate_field_model(registry, version.name, bundle, assessment, dataset, settings)
            publish_verdict(registry, version, Judged(bundle, dataset, assessment, verdict))
    else:
        data_hash, dataset = pin_hash(current_pin(root)), load_dataset(root / "data")
        assessment = assess(bundle, dataset)
        verdict = gate_base_model(
            registry, version.name, bundle, assessment, dataset, data_hash, settings.gate, settings.roles
        )
        publish_verdict(registry, version, Judged(bundle, dataset, assessment, verdict))
    return copy_report(registry, version, root)


class FieldScores(Frozen):
    """What is kept of a new base champion's comparison with a field's own model, on that field's test set."""

    field: str
    field_version: int
    field_map50: float | None
    base_map50: float | None
    difference: Difference | None  # the base's gain

    def __str__(self) -> str:
        reading = self.difference.reading if self.difference else "not shown"
        advice = " `soyops models rollback --field FIELD --to-base` hands it the field." if reading == "better" else ""
        return (
            f"On the field {self.field}, the base has mAP50 {figure(self.base_map50)} against version "
            f"{self.field_version}'s {figure(self.field_map50)}: {reading}.{advice}"
        )


def field_scores(base: Version) -> list[FieldScores]:
    return [
        FieldScores.model_validate_json(text) for key, text in base.tags.items() if key.startswith(AGAINST_FIELD_TAG)
    ]


def compare_with_fields(
    registry: Registry, name: str, settings: GateSettings, root: Path | None, remote: str | None = None
) -> list[FieldScores]:
    """Makes the comparisons that the base champion lacks, and keeps them in its tags."""
    model = registry.model(name)
    if not (base := model.champion()):
        return []
    made, known = [], {one.field_version for one in field_scores(base)}
    for own in model.field_champions():
        if own.number in known or model.descends_from(own, base):
            continue
        with laid_out(own.data_pin, root, remote) as dataset:
            compared = compare(registry.bundle(base), registry.bundle(own), own.number, dataset.field_part(), None)
        classes = judged_classes(compared.candidate, settings)
        made.append(
            FieldScores(
                field=str(own.field),
                field_version=own.number,
                field_map50=map50(compared.baseline, classes),
                base_map50=map50(compared.candidate, classes),
                difference=compared.gain(classes),
            )
        )
        registry.set_tag(base, for_field(AGAINST_FIELD_TAG, own.field), made[-1].model_dump_json())
    return made
