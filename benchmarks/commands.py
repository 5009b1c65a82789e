"""Times the commands that score, compare, correct, tune and free disk space, each as a whole process.

python benchmarks/commands.py WORKSPACE

The workspace needs one finished run. It is copied, and left as it is.
"""

import argparse
import contextlib
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any

from measuring import SOYOPS, approved_copy, measure

from soyops import Workspace
from soyops.core.servers import require_free_port
from soyops.serving.launch import running_server


def timed(root: Path, title: str, *arguments: Any) -> Any:
    """`arguments` follow the words of `title`."""
    run = measure([*SOYOPS, *title.split(), *arguments, "--json"], root, exit_codes=(0, 3))
    print(f"soyops {title}: {run.seconds:.1f} s, {run.megabytes:.0f} MB", flush=True)
    return run.json


def timed_page(root: Path, title: str, *arguments: Any) -> None:
    port, started = require_free_port("127.0.0.1", 0), time.monotonic()
    command = [*SOYOPS, *title.split(), *arguments, f"--port={port}"]
    with contextlib.chdir(root), running_server(command, dict(os.environ), port, root.parent / "page.log", "/review"):
        print(f"soyops {title}: {time.monotonic() - started:.1f} s until the page opens", flush=True)


def megabytes_in(folder: Path) -> float:
    """Hard links count once."""
    return (
        sum({(one := path.stat()).st_ino: one.st_size for path in folder.rglob("*") if path.is_file()}.values()) / 1e6
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        root, _, first = approved_copy(parser.parse_args().workspace, Path(scratch))
        photos = Workspace(root).data.load().photos
        print(f"{len(photos):,} photos, {megabytes_in(root / 'data'):.0f} MB", flush=True)

        tuned = timed(root, "tune --trials 2 --steps 1", "--set", f"training.init_from={first}")
        second = f"{first.name}:{tuned['version']}"
        timed(root, "evaluate", root / "data")
        timed(root, "models compare", first, second)
        if timed(root, "data audit")["suspects"]:
            timed_page(root, "data audit --review")
        timed_page(root, "label --photo", photos[0].name)
        timed(root, "data remove", photos[0].name)
        timed(root, "models delete --yes", second)
        before = megabytes_in(root)
        timed(root, "clean")
        timed(root, "clean --old-data --yes")
        print(f"The workspace shrank from {before:.0f} to {megabytes_in(root):.0f} MB.", flush=True)
        settings = root / "soyops.yaml"
        settings.write_text(re.sub(r"(?m)^name:.*", f"name: {first.name}-b", settings.read_text("utf-8")), "utf-8")
        timed(root, "models rename", first.name)


if __name__ == "__main__":
    main()
