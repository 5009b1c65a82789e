import threading

import pytest
from kubeflow import TOKEN, kubeflow_api

from soyops.core.errors import InputError, SoyOpsError
from soyops.pipelines import connection
from soyops.pipelines.prediction import prediction_pipeline
from soyops.pipelines.remote import ClusterRunner
from soyops.workspace.context import Context
from soyops.workspace.settings import Settings


def answer(status, body=b"", **headers):
    def send(request):
        request.send_response(status)
        for name, value in headers.items():
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write(body)

    return send


LOGIN_PAGES = {
    "page": answer(200, "<html>Anmeldung nötig".encode("latin-1")),
    "redirect": answer(302, Location="/dex/auth"),
    "refusal": answer(403),
}


@pytest.fixture
def api():
    with kubeflow_api() as state:
        yield state


@pytest.fixture
def open_runner(api, bucket, monkeypatch):
    monkeypatch.setenv("SOYOPS_KUBEFLOW_TOKEN", TOKEN)

    def open_one(namespace="lab"):
        cluster = {"image": "soyops", "login": "token", "namespace": namespace}
        settings = Settings.model_validate({"services": {"mlflow": api.url, "storage": bucket}, "cluster": cluster})
        return ClusterRunner(Context(None, settings), api.url)

    return open_one


@pytest.mark.parametrize("namespace", ["lab", None])  # without one, kfp calls the server before SoyOps does
@pytest.mark.parametrize("page", LOGIN_PAGES)
def test_a_login_page_is_no_login(api, open_runner, page, namespace):
    api.fault = LOGIN_PAGES[page]
    with pytest.raises(InputError, match="renew the login"):
        open_runner(namespace)


@pytest.mark.parametrize("page", LOGIN_PAGES)
def test_a_login_that_expires_ends_the_wait_and_gives_the_runs_link(api, open_runner, page):
    def expire(_):
        api.fault = LOGIN_PAGES[page]

    with pytest.raises(SoyOpsError, match=r"renew the login. The run goes on: .*/runs/details/r"):
        open_runner().run(prediction_pipeline, {"model": "pods", "photos": "s3://a/b", "out": "s3://a/c.csv"}, expire)


@pytest.mark.parametrize("namespace", ["lab", None])
def test_a_server_that_never_answers_is_given_up(api, open_runner, namespace, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 0.1)
    ended = threading.Event()
    api.fault = lambda _: ended.wait(60)
    with pytest.raises(SoyOpsError, match=r"does not answer \(ReadTimeoutError"):
        open_runner(namespace)
    ended.set()


@pytest.mark.parametrize("key", ["tag_name", "apiServerTagName"])
def test_a_server_before_2_15_is_refused(api, open_runner, key):
    for release in ("2.15.0", "3.0.0-rc.1", "unknown"):
        api.health = {key: release}
        open_runner()
    for release in ("2.14.3", "2.5.0"):
        api.health = {key: release}
        with pytest.raises(InputError, match=rf"Pipelines {release[:-2]}, and SoyOps needs 2.15"):
            open_runner()
