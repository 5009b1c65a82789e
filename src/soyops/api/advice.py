"""Messages advise commands. This gives the same advice as calls, for those who work in Python."""

import re

_COMMAND = re.compile(r"`soyops\s([^`]+)`")
_CALLS = {
    "init": "soyops.Workspace.create(folder)",
    "run": "space.run()",
    "doctor": "space.doctor()",
    "architectures": "space.architectures()",
    "models list": "space.versions()",
    r"models (approve|gate|show) ([\w.:-]+)": r'space.\1("\2")',
    r'models approve ([\w.:-]+) --override "?REASON"?': r'space.approve("\1", override="REASON")',
    r"models rollback ([\w.-]+)": r'space.rollback("\1")',
    r"models rollback ([\w.-]+) --field FIELD": r'space.rollback("\1", field="FIELD")',
    "data add SRC": "space.data.add(source)",
    "data (log|pull|push|split|checkout)": r"space.data.\1()",
    "data split --new": "space.data.split(new=True)",
    "reviews list": "space.reviews.queues()",
}


def add_python_advice(error: Exception) -> None:
    """As notes, which a traceback shows and the command line does not."""
    for command in _COMMAND.findall(str(error)):
        for pattern, call in _CALLS.items():
            if match := re.fullmatch(pattern, command):
                note = f"In Python, `soyops {command}` is {match.expand(call)}"
                if note not in getattr(error, "__notes__", ()):
                    error.add_note(note)
