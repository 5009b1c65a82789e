import pytest
from cluster.proxy import s3_proxy
from harness import eventually
from kfp.dsl import Dataset

from soyops.components import task
from soyops.components.fetch_data import fetch_data
from soyops.core.errors import InputError
from soyops.core.images import decode_image
from soyops.storage import s3 as s3_module
from soyops.storage.services import store_at
from soyops.versioning import dvc_internals
from soyops.versioning.history import push


@pytest.fixture
def direct(bucket):
    return store_at(bucket)


@pytest.fixture
def proxy(s3, direct, monkeypatch):
    """Stores that are opened from here on go through it."""
    with s3_proxy(s3.variables["AWS_ENDPOINT_URL"]) as state:
        monkeypatch.setenv("AWS_ENDPOINT_URL", state.url)
        yield state


def lose_replies(proxy, count, meanwhile=lambda: None):
    """To the next writes. Returns a list that is empty once they are lost."""
    left = [True] * count

    def loses(method):
        if is_lost := method == "PUT" and bool(left) and left.pop():
            meanwhile()
        return is_lost

    proxy.loses = loses
    return left


def test_a_write_whose_reply_is_lost_still_has_one_winner(bucket, proxy):
    store = store_at(bucket)
    for is_first in (True, False):
        left = lose_replies(proxy, 1)
        assert (store.create("a", b"the same bytes"), left) == (is_first, [])


def test_a_lock_survives_lost_replies(bucket, direct, proxy, monkeypatch):
    lock = store_at(bucket).lock("a")
    lose_replies(proxy, 1)
    with lock:
        left = lose_replies(proxy, 1)
    assert (left, direct.read("locks/a")) == ([], b"")

    with lock:  # the next in line takes it before the release is sent again
        lose_replies(proxy, 1, lambda: direct.write("locks/a", b"another"))
    assert direct.read("locks/a") == b"another"

    monkeypatch.setattr(s3_module, "LEASE_SECONDS", 0.6)
    with store_at(bucket).lock("b"):  # every attempt at one renewal
        left = lose_replies(proxy, 3)
        eventually(lambda: not left)
        renewed = direct.read("locks/b")
        eventually(lambda: direct.read("locks/b") != renewed)
    assert direct.read("locks/b") == b""


def test_a_lock_that_another_took_is_reported(bucket, direct, proxy, monkeypatch):
    monkeypatch.setattr(s3_module, "LEASE_SECONDS", 0.6)
    with pytest.raises(OSError, match="lapsed"), store_at(bucket).lock("a"):
        direct.write("locks/a", b"another")
        before = len(proxy.requests)
        eventually(lambda: any(method == "GET" for method, _ in proxy.requests[before:]))
    assert direct.read("locks/a") == b"another"


def test_a_pod_downloads_only_the_photos_that_it_reads(workspace, bucket, direct, proxy, tmp_path, monkeypatch):
    def fetch(name, **options):
        data = Dataset(uri=str(tmp_path / name))
        fetch_data.python_func((workspace / "data.dvc").read_text(), f"{bucket}/data", "", data, **options)
        return data

    def key_of(photo):
        content = (workspace / "data").joinpath(*photo.path.parts[-3:]).read_bytes()
        return f"data/files/md5/{dvc_internals.object_name(dvc_internals.new_md5(content).hexdigest())}"

    def downloaded():
        paths, proxy.requests = [path for _, path in proxy.requests], []
        return sorted(path.split("/", 3)[3] for path in paths)

    push(workspace, f"{bucket}/data")
    monkeypatch.chdir(tmp_path)
    assert len(list(task.path(fetch("whole")).rglob("*.jpg"))) == 20  # as pipelines of users' own expect
    data = fetch("index", on_demand=True)
    assert len(list(task.path(data).rglob("*"))) == 2

    proxy.requests.clear()
    dataset = task.dataset(data, "test")
    assert all(photo.path.is_file() for photo in dataset.photos)
    assert downloaded() == sorted(map(key_of, dataset.subset("test").photos)) != []
    sampled, corrupt, missing = dataset.subset("train").photos[:3]
    for photo in (sampled, sampled, *dataset.subset("test").photos):
        assert decode_image(photo.path).size_wh == photo.size_wh
    assert downloaded() == [key_of(sampled)]

    direct.write(key_of(corrupt), b"other bytes")
    with pytest.raises(InputError, match=f"corrupt .* on the remote: photos/.*{corrupt.sha256}"):
        task.data_folder(data, "train")
    direct.delete(key_of(missing))
    with pytest.raises(SystemExit) as ended:
        fetch("again", on_demand=True)
    assert f"missing on the remote: photos/{missing.sha256[:2]}/{missing.sha256}" in str(ended.value.__context__)
