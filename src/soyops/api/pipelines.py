"""The methods of `Workspace` that run or compile a Kubeflow pipeline. With `host`, each runs on that cluster."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from soyops.api.base import Commands, PathLike, ReadingOptions, as_path, as_place, data_settings, given, optional_field
from soyops.api.results.base import Table
from soyops.api.results.models import Evolution, NoNewVersion, Run, Study
from soyops.api.results.operations import CompiledPipelines, ShardedCounts
from soyops.core.errors import InputError
from soyops.core.names import check_field_name, field_key
from soyops.core.text import counted
from soyops.workspace.context import Context, is_bundle_path
from soyops.workspace.presets import RECIPES, look_up

if TYPE_CHECKING:
    from soyops.data.dataset import Dataset
    from soyops.pipelines.local import LocalRunner
    from soyops.pipelines.remote import ClusterRunner
    from soyops.workspace import studies

Changes = dict[str, Any]  # settings, nested as in soyops.yaml or by dotted keys such as "training.batch_size"


class PipelineCommands(Commands):
    def run(
        self,
        source: PathLike | None = None,
        *,
        minutes: float | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        name: str | None = None,
        arch: str | None = None,
        backbone: str | None = None,
        recipe: str | None = None,
        init_from: PathLike | None = None,
        teacher: PathLike | None = None,
        image_size: int | None = None,
        seed: int | None = None,
        group_by: str | None = None,
        settings: Changes | None = None,
        host: str | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Run:
        """Adds `source`, then validates, trains, exports, evaluates, gates and registers.

        A refusal by the gate is a result, not an error: see `passed`. `settings` changes any setting for this run.
        """
        if os.environ.get("TORCHELASTIC_RUN_ID"):
            raise InputError("Under torchrun, use `soyops run --train-only`. Then run it once more without both.")
        changes = training_changes(minutes, epochs, steps, name, arch, backbone, init_from, teacher, image_size, seed)
        context = self._with_recipe(recipe, (settings or {}) | changes | given(data_settings(reading)))
        with open_runner(context, host) as runner:
            from soyops.core.files import write_atomically
            from soyops.pipelines.arguments import fingerprint, training_arguments
            from soyops.pipelines.training import training_pipeline
            from soyops.registry.layout import report_path

            # Whatever can be refused is refused before the workspace changes.
            shared = runner.shareable(context.settings)
            arguments = training_arguments(shared) | {"fingerprint": fingerprint(context, shared.training)}
            arguments["data_pin"] = self._prepare_data(context, source, group_by)[1]
            outputs, reused = self._run_pipeline(runner, training_pipeline, arguments)
        summary = json.loads(outputs["summary"])
        if "report" not in outputs:
            return _registered(context, summary, reused)
        # A local run hands over its report, which saves loading MLflow here.
        report = report_path(context.folder, summary["model"], summary["version"])
        write_atomically(report, Path(outputs["report"].path).read_bytes())
        return Run.of(summary, report=report, reused=reused)

    def train_only(self, *, recipe: str | None = None, settings: Changes | None = None) -> None:
        """For each process under torchrun. `run` with the same settings then exports, gates and registers."""
        from soyops.api.progress import PipelineDisplay
        from soyops.core.events import heard_by
        from soyops.workflows.train import train_only

        is_main = os.environ.get("RANK", "0") == "0"
        with PipelineDisplay(self._quiet or not is_main) as display, heard_by(display):
            train_only(self._with_recipe(recipe, settings or {}))
        if is_main:
            self._notify(
                "Trained. To export, gate and register it, run the same command without torchrun and --train-only."
            )

    def ablate(
        self,
        study: PathLike,
        source: PathLike | None = None,
        *,
        seeds: int | None = None,
        minutes: float | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        name: str | None = None,
        image_size: int | None = None,
        group_by: str | None = None,
        settings: Changes | None = None,
        host: str | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Study:
        """Trains each variant of a built-in study or a YAML file with several seeds, and gates the best."""
        from soyops.pipelines.arguments import fingerprint
        from soyops.reports.study import require_replaceable_tables
        from soyops.workflows.ablate import open_study
        from soyops.workspace import studies

        context, chosen = (
            self._context({"name": name} | data_settings(reading)),
            studies.Study.find(str(as_path(study))),
        )
        require_replaceable_tables(context.folder / "reports" / chosen.name)
        chosen = chosen.model_copy(update={"seeds": tuple(range(seeds))}) if seeds else chosen
        own = context.settings
        planned = chosen.trials(own, (settings or {}) | training_changes(minutes, epochs, steps, image_size=image_size))
        with open_runner(context, host) as runner:
            planned = [one.model_copy(update={"settings": runner.shareable(one.settings or own)}) for one in planned]
            fingerprinted = [(one, fingerprint(context, (one.settings or own).training)) for one in planned]
            dataset, pin = self._prepare_data(context, source, group_by)
            connection = context.registry.connection
            study_run, trials = open_study(connection, own.name, chosen, fingerprinted, dataset, pin)
            return self._finish_study(context, runner, chosen, study_run, trials, pin)

    def evolve(
        self,
        field: str | None = None,
        *,
        name: str | None = None,
        steps: int | None = None,
        settings: Changes | None = None,
        host: str | None = None,
    ) -> Evolution:
        """Fine-tunes a field's model if it has enough new reviews, and gates it. With no field, every field's."""
        from soyops.workflows.evolve import evolve_fields, field_queues

        context, field = self._evolution_context(name, steps, settings), optional_field(field)
        queues, run = field_queues(context, field), partial(self._fine_tune, host)
        results = list(map(_evolved, evolve_fields(context, queues, run, self._notify, goes_on=not field)))
        reason = "No field has photos yet. Send some with ?field=NAME, or with `soyops predict PHOTOS --field NAME`."
        nothing = NoNewVersion(model=context.model_name, field=field, reason=reason)
        first = next((one for one in results if one.version), results[0] if results else nothing)
        return Evolution(first=first, fields=None if field else results)

    def watch(
        self,
        field: str | None = None,
        *,
        name: str | None = None,
        steps: int | None = None,
        settings: Changes | None = None,
        host: str | None = None,
    ) -> Iterator[Run]:
        """Evolves whenever a field is due, without end, and yields each new version."""
        from soyops.workflows.evolve import watch_fields

        open_context = partial(self._evolution_context, name, steps, settings)
        self._notify(f"Watching for reviews of {open_context().model_name}. Ctrl-C stops it.")
        for result in watch_fields(open_context, optional_field(field), partial(self._fine_tune, host), self._notify):
            if isinstance(outcome := _evolved(result), Run):
                yield outcome
            else:
                self._notify(outcome.reason)

    def schedule(
        self,
        field: str,
        *,
        cron: str,
        host: str,
        name: str | None = None,
        steps: int | None = None,
        settings: Changes | None = None,
    ) -> NoNewVersion:
        """Makes a recurring run on Kubeflow that evolves the field, in place of that field's last. `cron` is in UTC."""
        from soyops.pipelines.arguments import evolution_arguments
        from soyops.pipelines.evolution import evolution_pipeline
        from soyops.pipelines.remote import ClusterRunner

        context, field = self._evolution_context(name, steps, settings), check_field_name(field)
        runner = ClusterRunner(context, host)
        arguments = evolution_arguments(runner.shareable(context.settings, trains_afresh=False), field)
        title = f"evolve {arguments['name']} {arguments['field']}"
        link = runner.schedule(evolution_pipeline, arguments, title, cron, lambda event: self._notify(event["message"]))
        return NoNewVersion(model=context.model_name, field=field, reason="scheduled", link=link)

    def predict_in_shards(
        self,
        photos: PathLike,
        *,
        out: PathLike,
        model: str | None = None,
        field: str | None = None,
        shards: int = 8,
        min_score: float | None = None,
        ground_width: float | None = None,
        mm_per_pixel: float | None = None,
        marker: bool = False,
        plots: PathLike | None = None,
        grid: float | None = None,
        model_mm_per_pixel: float | None = None,
        host: str | None = None,
    ) -> ShardedCounts:
        """Counts in a large folder of photos or an orthomosaic, here or in S3, with a task per shard."""
        from soyops.inference.options import PredictOptions
        from soyops.workflows.mosaic_request import MosaicOptions

        places = {key: as_place(place) for key, place in given({"photos": photos, "out": out, "plots": plots}).items()}
        local = {key: str(as_path(place).absolute()) for key, place in places.items() if not place.startswith("s3://")}
        if host and local:
            raise InputError(f"Pods cannot reach {next(iter(local.values()))}. Give a place in S3.")
        scale = {"ground_width": ground_width, "mm_per_pixel": mm_per_pixel, "marker": marker}
        context, options = self._context(), PredictOptions.parse(min_score=min_score, **scale)
        arguments = {"model": model or self._own_model(context), "shards": shards, "options": options.as_argument()}
        places |= local
        mosaic = MosaicOptions.parse(plots=places.pop("plots", None), grid=grid, model_mm_per_pixel=model_mm_per_pixel)
        arguments["mosaic"] = mosaic.as_argument()
        arguments |= places | {"field": field_key(check_field_name(field)) if field else ""}
        with open_runner(context, host) as runner:
            from soyops.pipelines.prediction import prediction_pipeline

            counts = ShardedCounts.model_validate_json(
                self._run_pipeline(runner, prediction_pipeline, arguments)[0]["summary"]
            )
        for kind, count in counts.warnings.items():
            self._notify(f"Warning ({kind}) for {counted(count, 'photo')}. The file says which, and why.")
        return counts

    def compile_pipelines(self, out: PathLike) -> CompiledPipelines:
        """Writes the four pipelines as Kubeflow YAML, with the `cluster` settings."""
        from kfp.compiler import Compiler

        from soyops.core.outputs import OutputKind
        from soyops.pipelines.ablation import ablation_pipeline
        from soyops.pipelines.evolution import evolution_pipeline
        from soyops.pipelines.placement import for_cluster, sized_for
        from soyops.pipelines.prediction import prediction_pipeline
        from soyops.pipelines.training import training_pipeline
        from soyops.versioning.versions import read_pin

        context, pipelines = (
            self._context(),
            (training_pipeline, ablation_pipeline, evolution_pipeline, prediction_pipeline),
        )
        files = [as_path(out) / f"{pipeline.name.removeprefix('soyops-')}.yaml" for pipeline in pipelines]
        for file in files:
            OutputKind("a pipeline", rb"# PIPELINE DEFINITION\s+# Name: soyops-").require_replaceable(file)
        as_path(out).mkdir(parents=True, exist_ok=True)
        for pipeline, file in zip(pipelines, files, strict=True):
            pin = read_pin(context.root) if context.root and pipeline is not prediction_pipeline else None
            cluster = sized_for(context.settings.cluster, pin)
            Compiler().compile(for_cluster(pipeline, cluster, context.services), str(file))
        return CompiledPipelines(files=files, message="\n".join(map(str, files)))

    def _with_recipe(self, recipe: str | None, changes: Changes) -> Context:
        return self._context().changed(look_up("recipe", RECIPES, recipe), "The recipe").changed(changes)

    def _evolution_context(self, name: str | None, steps: int | None, settings: Changes | None) -> Context:
        context = self._context()
        name = name or (settings or {}).get("name") or context.former_name
        return context.changed((settings or {}) | given({"name": name, "evolution.steps": steps}))

    def _prepare_data(self, context: Context, source: PathLike | None, group_by: str | None) -> "tuple[Dataset, str]":
        """With its pin."""
        from soyops.versioning.versions import current_pin
        from soyops.workflows.add_data import add_source, update_dataset
        from soyops.workflows.label import save_labels

        name = context.model_name
        if name == self._context().model_name and (former := context.former_name):
            self._notify(
                f"This starts a new model, {name}, which the gate will not compare with {former}. To go on with "
                f"{former} under the new name, stop now and run `soyops models rename {former}`."
            )
        for message in save_labels(context):
            self._notify(message)
        change = partial(add_source, source=as_path(source)) if source else update_dataset
        data = change(context.folder, settings=context.settings.data, group_by=group_by, require_split=True)
        for message in data.messages:
            self._notify(message)
        return data.dataset, current_pin(context.folder)

    def _run_pipeline(
        self, runner: "LocalRunner | ClusterRunner", pipeline: Any, arguments: dict[str, Any]
    ) -> tuple[Any, list[str]]:
        """Its outputs, and the steps that were reused."""
        from soyops.api.progress import PipelineDisplay

        with PipelineDisplay(self._quiet) as display:
            return runner.run(pipeline, arguments, display), display.reused

    def _finish_study(
        self,
        context: Context,
        runner: "LocalRunner | ClusterRunner",
        study: "studies.Study",
        study_run: str,
        trials: "list[studies.Trial]",
        pin: str,
    ) -> Study:
        """Runs the ablation pipeline, and copies its tables into the workspace."""
        from soyops.evaluation.studies import Summary
        from soyops.pipelines.ablation import ablation_pipeline
        from soyops.pipelines.arguments import ablation_arguments
        from soyops.reports.study import study_notes, study_table

        arguments = ablation_arguments(context.settings, study, study_run, trials, pin)
        outputs, _ = self._run_pipeline(runner, ablation_pipeline, arguments)
        connection, folder = context.registry.connection, context.folder / "reports" / study.name
        with tempfile.TemporaryDirectory() as scratch:
            tables = connection.download(connection.client.get_run(study_run).info.artifact_uri, Path(scratch))
            shutil.copytree(tables, folder, dirs_exist_ok=True)
        summary, registered = Summary.model_validate_json(outputs["summary"]), json.loads(outputs["registered"])
        return Study(
            **summary.model_dump(exclude={"winner"}),
            winner=summary.winner.variant if summary.winner else None,
            tables=folder,
            run=_registered(context, registered, []) if registered else None,
            remarks=[Table(*study_table(summary)), "\n".join([*study_notes(summary), f"Tables and plot: {folder}"])],
        )

    def _fine_tune(self, host: str | None, context: Context, field: str) -> dict[str, Any]:
        with open_runner(context, host) as runner:
            from soyops.pipelines.arguments import evolution_arguments
            from soyops.pipelines.evolution import evolution_pipeline
            from soyops.workflows.evolve import no_version

            arguments = evolution_arguments(runner.shareable(context.settings, trains_afresh=False), field)
            outputs, reused = self._run_pipeline(runner, evolution_pipeline, arguments)
        summary = json.loads(outputs["summary"])
        return summary | {"reused": reused} if summary else no_version(context.model_name, field, outputs["why_not"])


def training_changes(
    minutes: float | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    name: str | None = None,
    arch: str | None = None,
    backbone: str | None = None,
    init_from: PathLike | None = None,
    teacher: PathLike | None = None,
    image_size: int | None = None,
    seed: int | None = None,
) -> Changes:
    """The settings that these options stand for."""
    # The steps run in the workspace's folder, which need not be the current one.
    init_from, teacher = (
        str(as_path(model).resolve()) if model and is_bundle_path(model) else model for model in (init_from, teacher)
    )
    budget = given({"minutes": minutes, "epochs": epochs, "steps": steps}) or None
    training = {
        "budget": budget,
        "arch": arch,
        "backbone": backbone,
        "init_from": init_from,
        "teacher": teacher,
        "seed": seed,
    }
    return given(
        {"name": name, "augmentation.image_size": image_size}
        | {f"training.{key}": one for key, one in training.items()}
    )


def open_runner(context: Context, host: str | None) -> "LocalRunner | ClusterRunner":
    """Call it before importing a pipeline, so that a local runner's task process gets ready meanwhile."""
    if host:
        from soyops.pipelines.remote import ClusterRunner

        return ClusterRunner(context, host)
    from soyops.pipelines.local import LocalRunner

    return LocalRunner(context)


def _registered(context: Context, summary: dict[str, Any], reused: list[str]) -> Run:
    from soyops.registry.pages import copy_report

    version = context.registry.version(summary["model"], summary["version"])
    return Run.of(summary, report=copy_report(context.registry, version, context.folder), reused=reused)


def _evolved(result: dict[str, Any]) -> Run | NoNewVersion:
    return Run.of(result) if result["version"] else NoNewVersion(**result)
