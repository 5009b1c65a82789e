"""Serving the labelling page, for `label` and `data audit`."""

from collections.abc import Callable

from soyops.core.text import counted
from soyops.reviews.service import ReviewService
from soyops.serving.label_server import serve_reviews
from soyops.workflows.label import save_labels
from soyops.workspace.context import Context


def label_and_save(
    context: Context, service: ReviewService, host: str, port: int, notify: Callable[[str], None]
) -> None:
    left = counted(service.summaries()[0].waiting, "photo")
    serve_reviews(service, host, port, lambda url: notify(f"{left} to label. Open {url}/review, and stop with Ctrl-C."))
    for message in save_labels(context):
        notify(message)
