"""`soyops ablate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from soyops.cli import options
from soyops.cli.output import JsonOption, emit, table
from soyops.cli.run import prepare_data
from soyops.cli.running import describe_run, open_runner, save_registered_report
from soyops.errors import GateError


@options.reads_labels
def ablate(
    study_name: Annotated[str, typer.Argument(metavar="STUDY", help="A built-in study's name, or a YAML file.")],
    source: options.Source = None,
    group_by: options.GroupBy = None,
    name: options.Name = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=100, help="How many seeds for each variant.")] = None,
    image_size: options.ImageSize = None,
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    assignments: options.Assignments = None,
    host: options.Host = None,
    as_json: JsonOption = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Train each variant with several seeds, compare them, and gate the best. Run it again to go on after a stop.

    Exit 3 means that the gate refused the winner, and exit 1 that a trial failed. The table is written either way.
    """
    import json
    import shutil
    import tempfile

    from soyops.cli.pipeline_display import PipelineDisplay
    from soyops.data.versions import current_pin
    from soyops.pipelines.ablation import ablation_pipeline
    from soyops.pipelines.arguments import ablation_arguments, fingerprint
    from soyops.registry.store import Registry
    from soyops.reports.study import require_replaceable_tables, study_notes, study_table
    from soyops.studies.definition import Study
    from soyops.studies.opening import open_study
    from soyops.studies.summary import Summary
    from soyops.workspace import Workspace

    workspace, study = Workspace.find(), Study.find(study_name)
    root, settings = workspace.root, workspace.settings.changed({"name": name} if name else {}, "The options")
    require_replaceable_tables(folder := root / "reports" / study.name)
    if seeds:
        study = study.model_copy(update={"seeds": tuple(range(seeds))})
    budget = {"epochs": epochs, "minutes": minutes, "steps": steps}
    planned = study.trials(
        settings, options.settings_changes(assignments, budget, {"augmentation.image_size": image_size})
    )
    with open_runner(workspace, host) as runner:
        planned = [one.model_copy(update={"settings": runner.shareable(one.settings or settings)}) for one in planned]
        fingerprinted = [(trial, fingerprint(root, trial.settings or settings)) for trial in planned]
        dataset = prepare_data(Workspace(root, settings.changed(reading, "The options")), source, group_by).dataset
        registry, pin = Registry.open(root), current_pin(root)
        study_run, trials = open_study(registry.connection, settings.name, study, fingerprinted, dataset, pin)
        with PipelineDisplay() as display:
            outputs = runner.run(
                ablation_pipeline, ablation_arguments(settings, study, study_run, trials, pin), display
            )

    with tempfile.TemporaryDirectory() as scratch:
        tables = registry.connection.download(registry.client.get_run(study_run).info.artifact_uri, Path(scratch))
        shutil.copytree(tables, folder, dirs_exist_ok=True)
    summary, registered = Summary.model_validate_json(outputs["summary"]), json.loads(outputs["registered"])
    parts = [table(*study_table(summary)), "\n".join([*study_notes(summary), f"Tables and plot: {folder}"])]
    if registered:
        registered["report"] = str(save_registered_report(workspace, registered))
        parts.append(describe_run(registered))
    document = summary.model_dump(exclude={"winner"}) | {"winner": summary.winner and summary.winner.variant}
    emit({**document, "tables": str(folder), "version": None, **(registered or {})}, "\n\n".join(parts), as_json)
    if any(row.errors for row in summary.rows):
        raise typer.Exit(1)
    if registered and not registered["gate"]["passed"]:
        raise typer.Exit(GateError.exit_code)
