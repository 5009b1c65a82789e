"""Registering a bundle once, and keeping its verdict and report on its page."""

import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from soyops.core.text import markdown_table, markdown_text
from soyops.data.dataset import Dataset
from soyops.evaluation.assessment import Assessment
from soyops.evaluation.metrics import outline_key
from soyops.gate.diagnosis import diagnose
from soyops.gate.verdict import RULE_COLUMNS, Verdict
from soyops.inference.bundle import WEIGHTS_FILE, Bundle
from soyops.inference.identity import IDENTITY_FILE
from soyops.registry import layout
from soyops.registry.approval import changing
from soyops.registry.client import Registry
from soyops.registry.pages import write_page
from soyops.registry.pyfunc import save_model
from soyops.registry.tracking import Run, completed_run
from soyops.registry.version import Version
from soyops.reports.run import render_run_report
from soyops.training.record import TRAINING_FOLDER, TrainingRecord


@dataclass(frozen=True)
class Judged:
    bundle: Bundle
    dataset: Dataset
    assessment: Assessment
    verdict: Verdict


def register(
    registry: Registry, name: str, judged: Judged, checkpoint: Path | None, data_pin: str
) -> tuple[Version, bool]:
    """The bundle's version, and whether it is new. Its files are stored before it appears, so none is half made.

    An imported model has no checkpoint.
    """
    client, bundle = registry.client, judged.bundle
    with registry.connection.lock:
        versions = registry.versions(name)
        for version in versions:
            if version.bundle_hash == bundle.sha256:
                return version, False
        run = completed_run(registry.connection, name, checkpoint)
        folder = bundle.sha256[:12]
        with tempfile.TemporaryDirectory() as scratch:
            save_model(bundle, Path(scratch, "model"))
            if checkpoint:
                shutil.copytree(checkpoint, Path(scratch, TRAINING_FOLDER), ignore=shutil.ignore_patterns(WEIGHTS_FILE))
            registry.connection.upload(run.id, Path(scratch), folder)
        figures = judged.assessment.evaluation.metrics.figures()
        run.log_figures({f"test/{key}": value for key, value in figures.items()})
        if name not in registry.names():
            if not client.search_registered_models(f"name = '{name}'"):
                client.create_registered_model(name)
            client.set_registered_model_tag(name, layout.HISTORY_TAG, "[]")
        source = f"{client.get_run(run.id).info.artifact_uri}/{folder}/model"
        known = {layout.BUNDLE_TAG: bundle.sha256, layout.DATA_TAG: data_pin, **_verdict_tags(judged)}
        if judged.verdict.field:
            known[layout.FIELD_TAG] = judged.verdict.field
        if parent := next((one for one in versions if one.bundle_hash == bundle.manifest.lineage.parent), None):
            known[layout.PARENT_TAG] = str(parent)
        return Version.of(client.create_model_version(name, source, run.id, known)), True


def publish_verdict(registry: Registry, version: Version, judged: Judged) -> str:
    """Puts the diagnosed verdict and the report on the version's page, and moves `candidate`. Returns the report."""
    client = registry.client
    training = None if judged.bundle.manifest.imported else registry.download(version, TRAINING_FOLDER)
    history = TrainingRecord.load(training).history if training else []
    verdict = diagnose(judged.verdict, judged.bundle, judged.dataset, judged.assessment, history)
    judged = replace(judged, verdict=verdict)
    page = render_run_report(str(version), judged.bundle, judged.dataset, judged.assessment, verdict, training)
    run = client.get_run(version.run_id).info
    link = (
        f"#/experiments/{run.experiment_id}/runs/{run.run_id}/artifacts/{version.artifact_folder}/{layout.REPORT_FILE}"
    )
    with changing(registry, version.name) as model:
        for key, value in _verdict_tags(judged).items():
            registry.set_tag(version, key, value)
        if run.lifecycle_stage == "active":
            Run(registry.connection, run.run_id).log_figures(_gate_figures(verdict))
        alias, is_decided = layout.for_field(layout.CANDIDATE, version.field), model.versions[version.number].is_decided
        if verdict.passed and not is_decided:
            client.set_registered_model_alias(version.name, alias, str(version.number))
        elif model.aliases.get(alias) == version.number:
            registry.remove_alias(version.name, alias)
        model = registry.model(version.name)
        version = model.versions[version.number]
        identity = version.identity.model_dump_json(indent=2)  # MLflow gives its loader only the files
        registry.upload(version, f"model/{layout.DATA_IN_MODEL}/{IDENTITY_FILE}", identity)
        return write_page(registry, model, version, _description(version, verdict, link), page)


def _gate_figures(verdict: Verdict) -> dict[str, float | None]:
    figures = {"map50": verdict.map50, "map50_95": verdict.map50_95}
    if outlines := verdict.outlines:
        masks = {"mask_map50": outlines.mask_map50, "mask_map50_95": outlines.mask_map50_95}
        figures |= {outline_key(key, outlines.outlined_by): value for key, value in masks.items()}
    return {f"gate/{key}": value for key, value in figures.items()}


def _verdict_tags(judged: Judged) -> dict[str, str]:
    return {
        layout.VERDICT_TAG: judged.verdict.model_dump_json(),
        layout.METRICS_TAG: judged.assessment.evaluation.metrics.model_dump_json(exclude={"confusion"}),
        layout.GATE_TAG: "passed" if judged.verdict.passed else "failed",
    }


def _description(version: Version, verdict: Verdict, report_link: str) -> str:
    alias, parent = layout.for_field(layout.CHAMPION, version.field), version.tags.get(layout.PARENT_TAG)
    for_field = f"For the field {version.field}, fine-tuned from {parent}. The alias {alias} approves it."
    return "\n\n".join(
        [
            f"**{'Passed the gate' if verdict.passed else 'Did not pass the gate'}.** [Open the report]({report_link})",
            markdown_text(verdict.headline(version.metrics)),
            *([markdown_text(for_field)] if version.field else []),
            markdown_table(RULE_COLUMNS, [rule.cells for rule in verdict.rules]),
            *map(markdown_text, verdict.notes),
            *(markdown_text(line.strip()) for cause in verdict.causes for line in str(cause).splitlines()),
        ]
    )
