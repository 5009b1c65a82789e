"""Every option, command and setting that a message names exists, on each command that can print the message."""

import ast
import inspect
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest
import typer.main
from pydantic import BaseModel

from soyops.cli.main import app
from soyops.workspace.settings import Settings

ROOT = Path(__file__).parents[1]
PACKAGES = {"src/soyops": "soyops", **{name: f"soyops.{name}" for name in ("components", "pipelines", "serving")}}
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z\d-]+")
SPELLED_OUT = re.compile(r"`(?:python -m )?(soyops|dvc|git|pip|uv|kubectl|torchrun) ([^`]*)`|(curl|-m soyops) (.*)")
SETTING = re.compile(rf"(?<![\w./-])(?:{'|'.join(Settings.model_fields)})(?:\.[a-z_]+)+")
API, ON_A_WORKSPACE = "soyops.api", re.compile(r"self|space|Workspace|workspace\(\)(\.\w+)?")
FILE_SUFFIXES = ("dvc", "yaml", "jsonl", "json", "md", "csv", "html", "onnx", "txt")
# The calls are followed whatever their conditions. These commands reach a message that they never print.
NEVER_PRINTED = {
    # Its own photos, here, on a free local port.
    "demo": ("data.", "pipelines.remote.", "pipelines.connection.", "core.servers.", "serving.access."),
    "tune": ("data.", "pipelines.remote.", "pipelines.connection."),  # it takes no source, and runs here
    "label": ("data.sources.Reading",),  # it makes one in memory, with no problems
    "data outline": ("data.sources.Reading",),
    # It reads one file of CVAT or Label Studio, and prints that file's problems but no warnings.
    "reviews import": (
        "data.assembly.",
        "data.background.",
        "data.formats.hugging_face.",
        "data.formats.mosaic.",
        "data.sources.Reading",
    ),
    # A mosaic's shards take no field book, sums or format.
    "pipelines predict": ("reports.name_pattern.", "reports.trial.", "workflows.predict_mosaic.MosaicJob"),
    "pipelines compile": ("inference.mosaic_scale.", "reports.", "workflows.predict_"),  # it runs no task
}


def _modules():
    for folder, package in PACKAGES.items():
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            yield ".".join([package, *parts]).removesuffix(".__init__"), ast.parse(path.read_text("utf-8"))


def _statements(tree):
    """A command calls one of a workspace's many methods, so each of those stands alone."""
    for statement in tree.body:
        is_commands = isinstance(statement, ast.ClassDef) and statement.name.endswith(("Commands", "Workspace"))
        yield from statement.body if is_commands else [statement]


def _texts(node):
    """Each string, with X for what is filled in. Docstrings are not messages."""
    match node:
        case ast.Expr(value=ast.Constant()):
            pass
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr(values=parts):
            yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in parts)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _texts(child)


@cache
def source():
    """For each top-level function, class and constant: its sentences, and the others that it mentions."""
    messages, uses = defaultdict(list), defaultdict(set)
    for module, tree in _modules():
        imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        origins = {each.asname or each.name: f"{node.module}.{each.name}" for node in imports for each in node.names}
        for statement in _statements(tree):
            match statement:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                    pass
                case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                    pass
                case _:
                    name = "the rest"
            is_method = statement not in tree.body
            messages[owner := f"{API}.{name}" if is_method else f"{module}.{name}"] += [
                text for text in _texts(statement) if " " in text
            ]
            for node in _run_by(statement):
                match node:
                    case ast.Name(id=used):
                        uses[owner].add(origins.get(used, f"{module}.{used}"))
                    case ast.Attribute(value=ast.Name(id=parent), attr=used) if parent in origins:
                        uses[owner].add(f"{origins[parent]}.{used}")
                    case ast.Attribute(value=parent, attr=used) if ON_A_WORKSPACE.fullmatch(ast.unparse(parent)):
                        if module.startswith(("soyops.cli", API)):
                            uses[owner].add(f"{API}.{used}")
    return messages, uses


def _run_by(node):
    """As `ast.walk`, without the annotations."""
    yield node
    for field, value in ast.iter_fields(node):
        if field not in ("annotation", "returns"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _run_by(child)


def _commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{name} ")
        else:
            yield prefix + name, command


COMMANDS = dict(_commands(typer.main.get_command(app)))


def options_of(name):
    return {"--help", *(text for each in COMMANDS[name].params for text in each.opts + each.secondary_opts)}


def reached_from(start, uses):
    reached, waiting = set(), [start]
    while waiting:
        if (owner := waiting.pop()) not in reached:
            reached.add(owner)
            waiting += uses.get(owner, ())
    return reached


def faults_in(text):
    """The commands, the options of those commands, and the settings that it names and that do not exist."""
    for program, rest, *_ in SPELLED_OUT.findall(text):
        if program == "soyops":
            if name := next((name for name in COMMANDS if f"{rest} ".startswith(f"{name} ")), None):
                yield from set(OPTION.findall(rest)) - options_of(name)
            elif not any(f"{name} ".startswith(f"{rest} ".split("X")[0]) for name in COMMANDS):
                yield f"soyops {rest}"
    for key in SETTING.findall(text):
        section = Settings()
        for part in () if key.endswith(FILE_SUFFIXES) else key.split("."):
            if isinstance(section, BaseModel) and part not in type(section).model_fields:
                yield key
                break
            section = getattr(section, part, None)


def test_the_check_finds_what_does_not_exist():
    text = "Run `soyops data add SRC --force` or `soyops mend`, or set data.split.size, not data.split.seed."
    assert list(faults_in(text)) == ["--force", "soyops mend", "data.split.size"]
    messages, uses = source()
    assert any("--skip-bad" in text for owner in reached_from("soyops.cli.train.run", uses) for text in messages[owner])


def test_every_command_and_setting_in_a_message_exists():
    messages, _ = source()
    assert [(owner, fault) for owner, texts in messages.items() for text in texts for fault in faults_in(text)] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_takes_every_option_that_its_messages_name(name):
    """A message that several commands can print names only what they all take, or spells out a whole command."""
    messages, uses = source()
    function = inspect.unwrap(COMMANDS[name].callback)
    missing = {
        (owner.removeprefix("soyops."), option)
        for owner in reached_from(f"{function.__module__}.{function.__name__}", uses)
        for text in messages.get(owner, ())
        for option in set(OPTION.findall(SPELLED_OUT.sub("", text))) - options_of(name)
    }
    assert sorted(each for each in missing if not each[0].startswith(NEVER_PRINTED.get(name, ()))) == []
