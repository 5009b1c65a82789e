"""The gate, with the registry's champion as the one to meet."""

from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import Assessment, score_fp32, unseen_test_photos
from soyops.evaluation.gate import Contest, judge
from soyops.evaluation.roles import Roles
from soyops.evaluation.verdict import GateSettings, Verdict
from soyops.inference.bundle import Bundle
from soyops.registry.store import Registry


def run_gate(
    registry: Registry,
    name: str,
    bundle: Bundle,
    assessment: Assessment,
    dataset: Dataset,
    data_hash: str,
    settings: GateSettings,
    roles: Roles,
) -> Verdict:
    contest = None
    if number := registry.standing(name).last_champion:
        champion = registry.bundle(registry.version(name, number))
        if champion.sha256 != bundle.sha256:
            photos = unseen_test_photos(dataset, [bundle, champion])
            known = assessment.evaluations["fp32"]
            same_photos = known and known.metrics.photos == len(photos.photos)
            candidate = known.metrics if known and same_photos else score_fp32(bundle, photos)
            contest = Contest(number, score_fp32(champion, photos), candidate)
    return judge(assessment, contest, data_hash, settings, roles)
