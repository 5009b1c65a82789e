import pytest
from cluster.conftest import bucket, s3  # noqa: F401
from reviews.builders import DESKTOP, KEY, Reviewer, review_server

from soyops.reviews.queue import Queue
from soyops.storage.base import FolderStore


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """A store, and the address of its review page."""
    folder = tmp_path_factory.mktemp("served")
    with review_server(folder / "store", folder / "log") as address:
        yield FolderStore(folder / "store"), address


@pytest.fixture
def field(served, request):
    """A served queue of the test's own."""
    queue = Queue.of(served[0], "beans", request.node.name[-60:])
    queue.declare()
    return queue


@pytest.fixture
def reviewer(browser, served, field):
    """Opens the review page in a new browser profile, or in another tab `beside` a reviewer's."""
    faults = []

    def open_page(address=served[1], part=f"queue={field.key}", beside=None, viewport=DESKTOP, **options):
        page = (beside.page.context if beside else browser.new_context(viewport=viewport, **options)).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.add_init_script(f"sessionStorage.setItem('key', {KEY!r})")
        person = Reviewer(page)
        page.goto(f"{address}/review#{part}")
        return person

    yield open_page
    assert not faults
