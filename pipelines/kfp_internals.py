"""All that SoyOps uses of kfp beyond its public interface. Its version is bounded, and a contract test covers this.

kfp's local runner starts a process for every task, and each would import torch and MLflow again. Running the tasks in
one process halves the time that a run spends outside training.
"""

import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

EXECUTOR = "kfp.dsl.executor_main"


@contextmanager
def local_tasks_run_by(run_task: Callable[..., int]) -> Iterator[None]:
    """`run_task` is given `full_command` and `env_vars`, and returns the exit code."""
    from kfp.local import logging_utils
    from kfp.local import subprocess_task_handler as handler

    before = handler.run_local_subprocess, handler.replace_python_executable
    # kfp would replace `python3` in every argument, users' paths too.
    handler.run_local_subprocess, handler.replace_python_executable = run_task, lambda full_command, _: full_command
    try:
        with logging_utils.local_logger_context():  # kfp logs a reused task outside its own context
            yield
    finally:
        handler.run_local_subprocess, handler.replace_python_executable = before


def execute(command: list[str]) -> int:
    """Does what a task's shell script does in a pod: saves the component's source, and hands it to kfp's executor."""
    from kfp.dsl.executor_main import executor_main

    script = next(index for index, part in enumerate(command) if EXECUTOR in part)
    source, *arguments = command[script + 1 :]
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(scratch, "ephemeral_component.py")
        module.write_text(source, "utf-8")
        sys.argv[1:] = ["--component_module_path", str(module), *arguments]
        try:
            executor_main()
        except SystemExit:
            return 1
        except Exception:
            traceback.print_exc()
            return 1
    return 0


def tasks_being_defined() -> list[Any]:
    """Inside a pipeline's function: every task that it has made so far."""
    from kfp.dsl.pipeline_context import Pipeline

    return list(Pipeline.get_default_pipeline().tasks.values())


@contextmanager
def clients_built_on(api_client: type) -> Iterator[None]:
    """`kfp.Client` takes no timeout, and already calls the server while it is being made."""
    import kfp_server_api

    before, kfp_server_api.ApiClient = kfp_server_api.ApiClient, api_client
    try:
        yield
    finally:
        kfp_server_api.ApiClient = before


def api_client_of(client: Any) -> Any:
    """For answers that `kfp.Client` does not pass on whole."""
    return client._run_api.api_client
