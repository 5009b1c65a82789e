"""Moving a field's queue to its model's new name."""

from soyops.core.errors import InputError
from soyops.reviews.queue import EXPORTED, FOLDER, Queue


def require_movable(queue: Queue, model: str) -> None:
    field, contents = queue.subject.field, queue.contents()
    target = Queue.of(queue.store, model, field)
    if target.split_key != queue.split_key and target.contents().revisions:
        raise InputError(f"The field {field} already has photos under the name {model}. Choose another name.")
    reviewed = queue.reviews(contents)
    if any(f"{one}{EXPORTED}" in contents.files and one not in reviewed for one in contents.revisions):
        raise InputError(
            f"Photos of the field {field} are being reviewed in another tool, and a new name would change their ids. "
            "First bring them back with `soyops reviews import FILE`, or finish them on the review page."
        )


def move_queue(queue: Queue, model: str) -> None:
    """Review ids start with their queue's key, so they change. Nothing is deleted until everything is copied."""
    store, files = queue.store, queue.store.list(queue.folder)
    target = Queue(store, queue.subject.model_copy(update={"model": model, "split_key": queue.split_key}))
    store.write(f"{FOLDER}/queues/{target.key}.json", target.subject.model_dump_json().encode())
    for file in files:
        if (content := store.read(f"{queue.folder}/{file}")) is not None:
            if not file.startswith(queue.key):  # a photo's own files hold no ids, and the others list them
                content = content.replace(queue.key.encode(), target.key.encode())
            store.write(f"{target.folder}/{file.replace(queue.key, target.key, 1)}", content)
    store.delete(f"{FOLDER}/queues/{queue.key}.json")
    for file in files:
        store.delete(f"{queue.folder}/{file}")
