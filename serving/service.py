"""The BentoML service: every approved model of one registry, or the one that a Bento holds."""

import contextlib

import bentoml

from soyops.inference.detector import Detector
from soyops.serving.access import KeyGuard
from soyops.serving.answering import Answerer
from soyops.serving.api import RequestCounter, app
from soyops.serving.models import Models
from soyops.serving.options import ServiceOptions
from soyops.serving.recent import RecentPhotos
from soyops.serving.uploads import JsonSizeGuard

_OPTIONS = ServiceOptions.from_environment()
if not _OPTIONS.exported:  # a Bento has neither MLflow nor what reviews need
    from soyops.serving.fields import Fields
    from soyops.serving.reviews import router

    app.include_router(router)


# BentoML's own metrics make a new series for each unknown path, so the app serves ours instead. It has no BentoML
# API, whose inputs would fetch a URL or load a pickle.
@bentoml.service(
    name="soyops",
    workers=_OPTIONS.workers,
    http={"host": "127.0.0.1"},
    traffic={"timeout": 120},  # not longer: BentoML holds a timer for every request until it runs out
    metrics={"enabled": False},
    tracing={"excluded_urls": "detect"},  # it would make a span for each chunk of an upload
    logging={"access": {"enabled": False}},
)
@bentoml.asgi_app(app)
class SoyOps:
    def __init__(self) -> None:
        self._models, self._stopping = Models(), contextlib.ExitStack()
        recent = RecentPhotos(_OPTIONS.state)
        self._stopping.callback(recent.stop)
        fields = None if _OPTIONS.exported else Fields(_OPTIONS, self._stopping)
        app.state.answerer, app.state.reviews = Answerer(self._models, recent, fields), fields and fields.reviews
        if _OPTIONS.exported:
            detector = Detector.from_folder(_OPTIONS.exported, parallel=True)
            self._models.put(str(detector.identity.model), detector)
            self._models.known = True
        else:
            from soyops.serving.poller import RegistryPoller, fail_fast

            fail_fast()
            poller = RegistryPoller(self._models, _OPTIONS)
            poller.start()
            self._stopping.callback(poller.stop)

    async def __is_ready__(self) -> bool:
        return self._models.is_ready

    @bentoml.on_shutdown
    def stop(self) -> None:
        self._stopping.close()


for _middleware in (JsonSizeGuard, RequestCounter, KeyGuard):
    SoyOps.add_asgi_middleware(_middleware)  # type: ignore[attr-defined]
