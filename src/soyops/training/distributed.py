"""The processes that train one model together under torchrun. The first is_main: it alone decides and writes."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

Value = TypeVar("Value")
_LONGEST_STEP = timedelta(minutes=10)
_LONGEST_VALIDATION = timedelta(hours=2)


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1
    messages: Any = None  # a group on the CPU, so that talking never waits for a GPU

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def broadcast_bytes(self, content: bytes) -> bytes:
        """What the main process passed, in every process."""
        return self._sent_by(0, content)

    def broadcast(self, value: Value) -> Value:
        """As JSON, since PyTorch's own exchange of objects would load pickles."""
        return json.loads(self._sent_by(0, json.dumps(value).encode()))

    def all_gather(self, value: Value) -> list[Value]:
        return [json.loads(self._sent_by(rank, json.dumps(value).encode())) for rank in range(self.size)]

    def _sent_by(self, rank: int, content: bytes) -> bytes:
        if self.size == 1:
            return content
        length = torch.tensor(len(content))
        distributed.broadcast(length, rank, self.messages)
        held = bytearray(content) if rank == self.rank else bytearray(int(length))
        if held:
            distributed.broadcast(torch.frombuffer(held, dtype=torch.uint8), rank, self.messages)
        return bytes(held)


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def joined_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    if (size := int(os.environ.get("WORLD_SIZE", 1))) == 1:
        yield SINGLE_PROCESS
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_LONGEST_STEP)
    yield ProcessGroup(distributed.get_rank(), size, distributed.new_group(backend="gloo", timeout=_LONGEST_VALIDATION))
    distributed.destroy_process_group()  # not after a failure, when it would wait for the others
