"""A client for Kubeflow's API that is logged in, gives up on a silent server, and explains each failure."""

import contextlib
import io
import json
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import kfp
from kfp_server_api import ApiClient, ApiException, Configuration
from urllib3.exceptions import HTTPError

from soyops.core.errors import InputError, SoyOpsError
from soyops.pipelines.kfp_internals import api_client_of, clients_built_on
from soyops.workspace.settings import ClusterSettings

TIMEOUT_SECONDS = 60
_OLDEST_SERVER = (2, 15)  # the first whose tasks may name keys that their Secret lacks
_LOGINS = {"token": ("existing_token", "SOYOPS_KUBEFLOW_TOKEN"), "cookie": ("cookies", "SOYOPS_KUBEFLOW_COOKIE")}


class LoginRefused(InputError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Check the address, cluster.login and cluster.namespace, and renew the login.")


class Rejected(SoyOpsError):
    """Kubeflow answered with an error."""

    def __init__(self, host: str, error: ApiException) -> None:
        answer = (error.body or b"").decode(errors="replace") or error.reason
        super().__init__(f"{host} answered {error.status}: {answer[:500]}")
        self.status = error.status


class _CheckedApiClient(ApiClient):
    """The plain one waits for ever, follows a redirect to a login page, and reads that page as an empty answer."""

    def __init__(self, configuration: Configuration, **options: Any) -> None:
        configuration.retries = False  # which also turns redirects off
        super().__init__(configuration, **options)

    def request(self, method: str, url: str, **options: Any) -> Any:
        host = self.configuration.host
        try:
            response = super().request(method, url, **options | {"_request_timeout": (TIMEOUT_SECONDS,) * 2})
        except ApiException as error:
            if error.status in (401, 403):
                raise LoginRefused(f"{host} refused the login.") from None
            if 300 <= error.status < 400:
                raise LoginRefused(f"{host} redirects to another address, most likely a login page.") from None
            raise Rejected(host, error) from None
        except HTTPError as error:
            raise SoyOpsError(f"{host} does not answer ({type(error).__name__}). Check the address.") from None
        try:
            json.loads(response.data or b"{}")
        except ValueError:
            raise LoginRefused(f"{host} answered with a web page, most likely a login page.") from None
        return response


def connect(host: str, cluster: ClusterSettings) -> kfp.Client:
    if not host.startswith(("http://", "https://")) or "@" in urlsplit(host).netloc:
        raise InputError("--host is the http:// or https:// address of Kubeflow Pipelines, without a login in it.")
    login: dict[str, Any] = {}
    if cluster.login in _LOGINS:
        argument, variable = _LOGINS[cluster.login]
        if not os.environ.get(variable):
            raise InputError(f"cluster.login is {cluster.login}, so set {variable}.")
        login[argument] = os.environ[variable]
    elif cluster.login == "service-account":
        login["credentials"] = kfp.client.ServiceAccountTokenVolumeCredentials()
    with silenced(), clients_built_on(_CheckedApiClient):
        client = kfp.Client(host, namespace=cluster.namespace or "kubeflow", ssl_ca_cert=cluster.ca_file, **login)
        client.list_experiments(page_size=1, namespace=cluster.namespace)
    if (release := _server_release(client)) and release < _OLDEST_SERVER:
        found, needed = (f"{major}.{minor}" for major, minor in (release, _OLDEST_SERVER))
        raise InputError(f"{host} runs Kubeflow Pipelines {found}, and SoyOps needs {needed} or later. Upgrade it.")
    return client


def _server_release(client: kfp.Client) -> tuple[int, int] | None:
    """None for a build that does not name one. The API server and the UI in front of it use different keys."""
    health = api_client_of(client).call_api(
        "/apis/v2beta1/healthz", "GET", response_type="object", auth_settings=["Bearer"], _return_http_data_only=True
    )
    named = re.match(r"v?(\d+)\.(\d+)\.", str(health.get("tag_name") or health.get("apiServerTagName")))
    return (int(named[1]), int(named[2])) if named else None


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """The client prints, and stdout may be carrying JSON."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield
