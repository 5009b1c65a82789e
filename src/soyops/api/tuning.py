"""`Workspace.tune`."""

import math
from typing import Any

from soyops.api.pipelines import Changes, PipelineCommands, open_runner, training_changes
from soyops.api.results.models import Tuning
from soyops.core.errors import InputError, SoyOpsError
from soyops.core.schema import flattened

_NAME = "tune"
_TRAINING_SHARE = 0.75  # of a trial's time; the rest exports and scores it


class TuningCommands(PipelineCommands):
    def tune(
        self,
        *,
        minutes: float = 60,
        trials: int = 8,
        epochs: float | None = None,
        steps: int | None = None,
        settings: Changes | None = None,
    ) -> Tuning:
        """Searches settings on validation for `minutes` in all, and gates the best trial.

        The trials share the time, unless `epochs` or `steps` gives their length. What `settings` names is not searched.
        """
        from soyops.pipelines.ablation import trials_pipeline
        from soyops.pipelines.arguments import fingerprint, trials_arguments
        from soyops.registry.studies import StudyRecords
        from soyops.reports.study import require_replaceable_tables
        from soyops.versioning.versions import pin_hash
        from soyops.workflows.ablate import open_study
        from soyops.workflows.tune import search, search_space
        from soyops.workspace.studies import MAX_TRIALS, Study, Trial, keyed

        if not (0 < minutes < math.inf and 2 <= trials <= MAX_TRIALS):
            raise InputError(f"Tuning takes more than 0 minutes, and 2 to {MAX_TRIALS} trials.")
        context, fixed = self._context(), dict(flattened(settings or {}))
        require_replaceable_tables(context.folder / "reports" / _NAME)
        share = _TRAINING_SHARE * minutes / trials if epochs is None and steps is None else None
        options, own = (settings or {}) | training_changes(share, epochs, steps), context.settings
        base = own.changed(options, "The options")
        study = Study(name=_NAME, variants={"trial 1": {}}, seeds=(base.training.seed,))
        first, code = study.trials(own, options)[0], fingerprint(context, base.training)
        done: dict[int, Trial] = {}

        with open_runner(context, None) as runner:
            dataset, pin = self._prepare_data(context, None, None)
            space, records = search_space(base, dataset, fixed), StudyRecords(context.registry.connection, own.name)
            study_run, _ = open_study(records.connection, own.name, study, [(first, code)], dataset, pin)

            def score(number: int, changes: dict[str, Any]) -> float | str:
                variant = study.model_copy(update={"variants": {f"trial {number}": changes}})
                trial = keyed(variant.trials(own, options)[0], pin_hash(pin), code)
                if not records.finished_run(trial):
                    self._run_pipeline(runner, trials_pipeline, trials_arguments(own, study_run, [trial], pin))
                if not (run_id := records.finished_run(trial)):
                    return records.error(trial)
                if (map50 := records.result(run_id).validation_map50) is None:
                    return "No labelled validation photo is new to it. Choose another starting model or teacher."
                done[number] = trial
                self._notify(f"Trial {number} has mAP50 {map50:.3f} on validation.")
                return map50

            attempts = search(space, score, trials, 60 * minutes, base.training.seed)
            if not done:
                raise SoyOpsError(f"Every trial failed. The first: {attempts[0].error}")
            best = max((one for one in attempts if not one.error), key=lambda one: one.validation_map50 or 0)
            finalists = [done[number] for number in sorted({1, best.number} & done.keys())]
            concluded = self._finish_study(context, runner, study, study_run, finalists, pin)
        return Tuning(trials=list(map(vars, attempts)), winner=best.number, settings=best.settings, study=concluded)
