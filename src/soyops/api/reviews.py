"""`Workspace.reviews`: the fields' review queues."""

import tempfile
from pathlib import Path
from typing import Literal

from soyops.api.base import Commands, PathLike, as_path
from soyops.api.results.operations import Queues, Reopened, ReviewExport, ReviewImport
from soyops.core.errors import InputError
from soyops.core.names import check_field_name, parse_reference
from soyops.core.text import counted
from soyops.reviews.queue import Queue


class ReviewCommands(Commands):
    def queues(self) -> Queues:
        """Each field's queue, and how far it is from its next fine-tuning."""
        from soyops.reviews.service import ReviewService

        context = self._context()
        return Queues(
            [one.model_dump() for one in ReviewService(context.store, context.settings.evolution).summaries()]
        )

    def export_queue(
        self,
        destination: PathLike,
        *,
        field: str,
        to: Literal["label-studio", "cvat", "coco"],
        top: int = 100,
        name: str | None = None,
    ) -> ReviewExport:
        """Writes the waiting photos with their pre-labels for another tool or, as `coco`, the reviewed ones."""
        from soyops.data.conversion import write_dataset
        from soyops.reviews.exchange import export_queue
        from soyops.reviews.ranking import rank_queue
        from soyops.reviews.reviewed import as_source, reviewed_photos

        context, folder = self._context(), as_path(destination)
        name = name or self._former_name(context) or context.settings.name
        queue = Queue.of(context.store, name, check_field_name(field))
        if to == "coco":
            with tempfile.TemporaryDirectory() as scratch:
                dataset = reviewed_photos(queue, queue.reviews(queue.contents()), Path(scratch))
                if count := len(dataset.photos):
                    write_dataset(as_source(dataset, context.settings.data.classes), folder, "coco")
        else:
            count = export_queue(queue, rank_queue(queue, queue.contents()).waiting[:top], to, folder)
        if not count:
            raise InputError(f"{field} has no such photos. `soyops reviews list` shows the fields.")
        return ReviewExport(images=count, folder=folder, message=f"Wrote {counted(count, 'photo')} to {folder}.")

    def import_file(self, source: PathLike, *, reviewer: str = "", replace: bool = False) -> ReviewImport:
        """Brings back the corrections made in Label Studio or CVAT. `replace` puts them over reviews made meanwhile."""
        from soyops.reviews.exchange import import_reviews

        imported = import_reviews(self._context().store, as_path(source), reviewer, replace)
        for message in imported.unsaved:
            self._notify(message)
        return ReviewImport(outcomes=imported.outcomes, unsaved=imported.unsaved)

    def reopen(self, model: str) -> Reopened:
        """Sends the reviews that were new in a field's version back to the queue, as after a batch of wrong ones."""
        name, number = parse_reference(model)
        queues = [queue for queue in Queue.every(self._context().store) if queue.subject.model == name and number]
        if not (counts := [count for queue in queues if (count := queue.reopen(number)) is not None]):
            raise InputError(f"{model} is not a field's version. `soyops models list` shows them all.")
        return Reopened(reopened=counts[0], message=f"Sent {counted(counts[0], 'photo')} back to the queue.")
