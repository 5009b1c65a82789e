"""The files in a workspace's DVC cache and in data/ that take space without need. Call these under the lock."""

import os
from collections.abc import Collection
from pathlib import Path

from soyops.data.store import INDEX_FILE
from soyops.versioning import dvc_internals, history, versions


def unused_photos(root: Path, kept_versions: Collection[str]) -> list[Path]:
    """Those that only other versions have. Every version's labels stay, so that `diff` goes on working."""
    with dvc_internals.open_repo(root) as repo:
        if not dvc_internals.object_path(repo, "0" * 32).resolve().is_relative_to(root.resolve()):
            return []  # other workspaces may use this cache

        def photos_of(hashes: Collection[str]) -> set[str]:
            cached = (one for one in hashes if dvc_internals.object_path(repo, one).is_file())
            listings = (dvc_internals.list_files(repo, one) for one in cached)
            return {md5 for files in listings for file, md5 in files.items() if file != INDEX_FILE}

        needed = photos_of(kept_versions) | set(versions.require_unchanged(root, repo).values())
        unused = photos_of({entry["hash"] for entry in history.read_history(root)} - set(kept_versions)) - needed
        return [path for md5 in sorted(unused) if (path := dvc_internals.object_path(repo, md5)).exists()]


def second_copies(root: Path) -> dict[Path, Path]:
    """Each photo in data/ that could be a link, and the sound file in the cache that it would link to."""
    with dvc_internals.open_repo(root) as repo:
        files, found = versions.require_unchanged(root, repo), {}
        for file, md5 in files.items():
            copy, cached = root / versions.DATA_FOLDER / file, dvc_internals.object_path(repo, md5)
            if file != INDEX_FILE and cached.exists() and versions.may_link(cached):
                ours, theirs = copy.stat(), cached.stat()
                if ours.st_dev == theirs.st_dev and not os.path.samestat(ours, theirs):
                    found[file] = copy, cached
        unsound = dvc_internals.unsound_objects(repo, {file: files[file] for file in found})
        return dict(pair for file, pair in found.items() if file not in unsound)


def link_copies(root: Path, copies: dict[Path, Path]) -> None:
    link = versions.scratch_folder(root) / "link"
    for copy, cached in copies.items():
        link.unlink(missing_ok=True)
        versions.link_or_copy(cached, link, link=True)
        link.replace(copy)
