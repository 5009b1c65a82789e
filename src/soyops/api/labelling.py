"""Serving the labelling page, for `label` and `data audit`."""

from collections.abc import Callable
from contextlib import closing, nullcontext

from soyops.core.text import counted
from soyops.reviews.service import ReviewService
from soyops.sam.weights import HOW_TO_INSTALL, is_installed
from soyops.serving.label_server import serve_reviews
from soyops.workflows.clicks import ClickService
from soyops.workflows.label import save_labels
from soyops.workspace.context import Context


def label_and_save(
    context: Context, service: ReviewService, host: str, port: int, sam: str, notify: Callable[[str], None]
) -> None:
    left, wants_sam = counted(service.summaries()[0].waiting, "photo"), sam != "none"
    if wants_sam and not is_installed():
        notify(f"With the extra `sam`, one click outlines an object. {HOW_TO_INSTALL}")

    def announce(url: str) -> None:
        notify(f"{left} to label. Open {url}/review, and stop with Ctrl-C.")

    with closing(ClickService(service, sam, notify)) if wants_sam and is_installed() else nullcontext() as clicks:
        serve_reviews(service, host, port, announce, clicks)
    for message in save_labels(context):
        notify(message)
