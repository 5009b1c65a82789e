"""The pages' files."""

from importlib.resources import files

from fastapi import FastAPI, Request, Response

_FOLDER = files(__package__).joinpath("page")
PAGE_FILES = {
    "/": "index.html",
    "/review": "review.html",
    **{f"/{file.name}": file.name for file in _FOLDER.iterdir() if file.name.endswith((".css", ".js"))},
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data: blob:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_pages(app: FastAPI, home: str = "index.html") -> None:
    """`/` takes the place of BentoML's page, which loads a tracker."""

    async def page_file(request: Request) -> Response:
        name = (PAGE_FILES | {"/": home})[request.url.path]
        content = _FOLDER.joinpath(name).read_bytes()
        return Response(content, 200, _HEADERS, _TYPES[name.rpartition(".")[2]])

    for path in PAGE_FILES:
        app.add_api_route(path, page_file, include_in_schema=False)
