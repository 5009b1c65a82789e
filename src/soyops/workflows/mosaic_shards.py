"""An orthomosaic in shards. Each takes a run of its windows, and the last step joins them as a single job does."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from soyops.core.errors import InputError
from soyops.core.events import notice
from soyops.inference.windows import Record, WindowGrid
from soyops.workflows.mosaic_request import MosaicOptions, MosaicShards
from soyops.workflows.predict_mosaic import MosaicJob, MosaicWork


def plan_windows(job: MosaicJob, count: int) -> MosaicShards:
    with job.opened() as work:
        grid = work.lay_windows(notice)
        edges = sorted({grid.count * shard // count for shard in range(count + 1)})
        return MosaicShards(options=job.own, stamp=work.mosaic.stamp, grid=grid.model_dump_json(), edges=edges)


def detect_shard(job: MosaicJob, plan: MosaicShards, shard: int) -> list[str]:
    """Its windows' records, as text, which takes a tenth of the memory."""
    with replace(job, own=MosaicOptions(), out=None).opened() as work:
        return list(map(json.dumps, work.detect(_grid(work, plan), range(*plan.edges[shard : shard + 2]))))


def merge_windows(job: MosaicJob, plan: MosaicShards, shards: Sequence[Sequence[str]]) -> dict[str, Any]:
    """`shards` are in order. Writes the outputs, and returns the figures for a summary."""
    with job.opened() as work:
        results = work.finish(_grid(work, plan), _Records(shards), notice)
        for line in results.warnings():
            notice(line)
        return {"photos": 1, "plots": len(results.survey.plot_names), "failed": 0, "warnings": {}}


def _grid(work: MosaicWork, plan: MosaicShards) -> WindowGrid:
    if work.mosaic.stamp != plan.stamp:
        raise InputError(f"{work.job.source} was replaced while it was counted. Run the same command again.")
    return WindowGrid.model_validate_json(plan.grid)


@dataclass(frozen=True)
class _Records:
    shards: Sequence[Sequence[str]]

    def __iter__(self) -> Iterator[Record]:
        return map(json.loads, itertools.chain.from_iterable(self.shards))
