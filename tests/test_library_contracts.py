"""What SoyOps relies on inside its libraries. When an upgrade fails here, mend the module that the test imports."""

import sys

import kfp.local
from kfp import dsl

from soyops.components.definition import component
from soyops.pipelines import kfp_internals


@component
def echo(text: str) -> str:
    return text


def test_kfp_hands_over_each_tasks_command_unchanged_and_takes_its_result(tmp_path, monkeypatch):
    commands, defined = [], []

    @dsl.pipeline
    def twice(text: str) -> str:
        second = echo(text=echo(text=text).output)
        defined.extend(task.name for task in kfp_internals.tasks_being_defined())
        return second.output

    def run_task(full_command, env_vars):
        commands.append(full_command)
        return kfp_internals.execute(full_command)

    monkeypatch.setattr(sys, "argv", ["task"])
    kfp.local.init(kfp.local.SubprocessRunner(use_venv=False), pipeline_root=str(tmp_path))
    try:
        with kfp_internals.local_tasks_run_by(run_task):
            assert twice(text="a/python3/b").output == "a/python3/b"
    finally:
        kfp.local.config.LocalExecutionConfig.instance = None
    assert (len(commands), defined) == (2, ["echo", "echo-2"])
