"""The ablation pipeline."""

from typing import Any, NamedTuple

from kfp import dsl

from soyops.components.conclude_study import conclude_study
from soyops.components.gate_model import gate_model
from soyops.components.no_model import no_model
from soyops.components.run_trial import run_trial
from soyops.pipelines.stages import checked_data, gate_and_register


class Outputs(NamedTuple):
    summary: str
    tables: dsl.Artifact
    registered: str


def _run_trials(
    photos: Any, checked: dsl.PipelineTask, trials: list[str], name: str, study_run: str, data_pin: str
) -> dsl.PipelineTask:
    # One at a time: a trial takes all of a machine's cores.
    with dsl.ParallelFor(trials, parallelism=1) as trial:
        done = run_trial(data=photos, trial=trial, name=name, study_run=study_run, data_pin=data_pin).after(checked)
        done.set_caching_options(False)  # MLflow knows which are finished; a cache would also keep failures
    return done


@dsl.pipeline(name="soyops-ablation")
def ablation_pipeline(
    name: str,
    study: str,
    study_run: str,
    trials: list[str],
    data_pin: str,
    fingerprint: str,
    data_remote: str = "",
    data: str = "{}",
    gate: str = "{}",
    roles: str = "{}",
) -> Outputs:
    """Trains a study's trials, compares the variants, and gates and registers the best.

    Args:
        study_run: The MLflow run that the trials' runs nest under.
        trials: Each trial's JSON in hexadecimal, since a loop would parse plain JSON.
    """
    photos, checked = checked_data(data_pin, data_remote, fingerprint, data, gate, roles)
    done = _run_trials(photos, checked, trials, name, study_run, data_pin)
    concluded = conclude_study(data=photos, trials=trials, name=name, study=study, study_run=study_run, roles=roles)
    outputs = concluded.after(done).set_caching_options(False).outputs
    with dsl.If(outputs["has_winner"] == True):  # noqa: E712
        registered = gate_and_register(
            photos, outputs["checkpoint"], outputs["bundle"], name, data_pin, gate_model, settings=gate, roles=roles
        )
    with dsl.Else():
        nothing = no_model()
    return Outputs(outputs["summary"], outputs["tables"], dsl.OneOf(registered.outputs["Output"], nothing.output))


@dsl.pipeline(name="soyops-trials")
def trials_pipeline(
    name: str,
    study_run: str,
    trials: list[str],
    data_pin: str,
    fingerprint: str,
    data_remote: str = "",
    data: str = "{}",
    gate: str = "{}",
    roles: str = "{}",
) -> None:
    """The ablation pipeline without its end, for a search that chooses each trial from the results so far."""
    photos, checked = checked_data(data_pin, data_remote, fingerprint, data, gate, roles)
    _run_trials(photos, checked, trials, name, study_run, data_pin)
