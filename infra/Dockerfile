# From the repository's root: docker build --file infra/Dockerfile --target training --tag soyops .
FROM python:3.14-slim-bookworm AS wheel
WORKDIR /source
COPY . .
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM python:3.14-slim-bookworm AS base
ENV HOME=/home/soyops PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# A cluster may run it as any user of group 0.
RUN useradd --uid 10001 --gid 0 --create-home soyops && chmod g=u /home/soyops
COPY requirements.txt src/soyops/pins/*.txt /pins/
WORKDIR /home/soyops

FROM base AS mlflow
RUN pip install --constraint /pins/requirements.txt "mlflow[auth]" psycopg2-binary boto3
COPY infra/mlflow/start.sh /start.sh
USER 10001
EXPOSE 5000
CMD ["sh", "/start.sh", "--host", "0.0.0.0"]

FROM base AS serving
RUN pip install --constraint /pins/requirements.txt -r /pins/terminal.txt -r /pins/serving.txt -r /pins/registry.txt
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-deps /wheel/*.whl
USER 10001
EXPOSE 3000
CMD ["soyops", "serve", "--host", "0.0.0.0"]

FROM base AS training
# rasterio's wheel needs it.
RUN apt-get update && apt-get install --yes --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists
RUN pip install --constraint /pins/requirements.txt torch torchvision
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --constraint /pins/requirements.txt "$(echo /wheel/*.whl)[geo]"
USER 10001
CMD ["soyops", "--help"]
