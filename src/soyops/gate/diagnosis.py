"""Why a base model failed: the classes behind each failed rule, and the likely causes for those classes."""

from collections.abc import Sequence

from soyops.core.text import some
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import Assessment, unseen_test_photos
from soyops.evaluation.breakdown import Breakdown
from soyops.evaluation.metrics import Metrics
from soyops.evaluation.samples import run_sample
from soyops.gate.causes import CAUSES, Case, ClassCase
from soyops.gate.verdict import Cause, Rule, Verdict
from soyops.inference.bundle import Bundle
from soyops.inference.detector import Detector
from soyops.training.record import Progress

_MOST_CLASSES_QUOTED = 4
_MOST_OF_THE_ERROR = 0.7


def diagnose(
    verdict: Verdict, bundle: Bundle, dataset: Dataset, assessment: Assessment, history: Sequence[Progress]
) -> Verdict:
    """The verdict with its causes. The model runs again, on a few photos of each split, only if accuracy failed."""
    metrics, breakdown = assessment.evaluation.metrics, verdict.breakdown
    if not breakdown or verdict.field:
        return verdict
    blamed = [_classes_behind(rule, verdict, metrics, breakdown) for rule in verdict.rules]
    if not (names := [name for name in breakdown.classes if any(name in classes for classes in blamed)]):
        return verdict
    case = _gather(bundle, dataset, assessment, history, names)
    classes, causes = [ClassCase(case, name, breakdown.classes[name]) for name in names], []
    for cause_id, test in CAUSES.items():
        if found := [one for one in classes if test.evidence(one)]:
            evidence, labels = list(test.lines(found[:_MOST_CLASSES_QUOTED])), [one.name for one in found]
            causes.append(
                Cause(id=cause_id, title=test.title, labels=labels, evidence=evidence, next_step=test.next_step(found))
            )
    rules = [
        _explained(rule, behind, causes, breakdown) if behind else rule
        for rule, behind in zip(verdict.rules, blamed, strict=True)
    ]
    return verdict.model_copy(update={"rules": rules, "causes": causes, "weak_classes": names})


def _classes_behind(rule: Rule, verdict: Verdict, metrics: Metrics, breakdown: Breakdown) -> list[str]:
    unjudged = {one.label for one in verdict.rules if one.outcome in ("waived", "not shown")}
    judged = {name: metrics.classes[name] for name in breakdown.classes if name not in unjudged}
    if rule.outcome != "failed":
        return []
    if rule.id == "class-ap50":
        return [name for name in judged if name == rule.label]
    if rule.id in ("map50", "champion"):
        return [name for name, one in judged.items() if (one.ap50 or 0) < (rule.limit or 0)] or list(judged)[:1]
    behind: list[str] = []
    if rule.id in ("count-error", "seed-error"):
        total = sum(one.miscounted for one in judged.values())
        for name in sorted(judged, key=lambda name: -judged[name].miscounted):
            if sum(judged[one].miscounted for one in behind) < _MOST_OF_THE_ERROR * total:
                behind.append(name)
    return behind


def _gather(
    bundle: Bundle, dataset: Dataset, assessment: Assessment, history: Sequence[Progress], names: Sequence[str]
) -> Case:
    """By what the bundle learned from, since the data may have grown or been split anew."""
    train, validation = (
        Dataset(dataset.classes, tuple(photo for photo in dataset.photos if photo.sha256 in known))
        for known in (set(bundle.learned.train.photos), set(bundle.learned.validation.photos))
    )
    train = train.with_classes(bundle.manifest.classes).with_classes(dataset.classes)  # drops those added since
    test, detector = unseen_test_photos(dataset, [bundle]), Detector(bundle, precision=assessment.served, parallel=True)
    class_ids = [dataset.classes.index(name) for name in names]
    on_train, on_validation, on_test = (run_sample(detector, split, class_ids) for split in (train, validation, test))
    metrics, image_size = assessment.evaluation.metrics, bundle.manifest.processing.image_size
    return Case(train, test, on_train, on_validation, on_test, metrics, history, image_size)


def _explained(rule: Rule, classes: Sequence[str], causes: Sequence[Cause], breakdown: Breakdown) -> Rule:
    own = [cause for cause in causes if set(cause.labels) & set(classes)]
    if own:
        note = f"Likely {'cause' if len(own) == 1 else 'causes'}: {'; '.join(cause.title for cause in own)}."
        note += " To go on without a class, name it under gate.waive in soyops.yaml." if rule.label else ""
    else:
        errors = some(f"{name}: {breakdown.classes[name].main_error}" for name in classes)
        note = f"No one cause stands out. The report shows the costliest kind of error ({errors}). {rule.note}"
    return rule.model_copy(update={"causes": [cause.id for cause in own], "note": note})
