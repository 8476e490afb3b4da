# Edges and optimizers run on the target `service`. The root compiles its model, for which the
# target `server` adds torch. In the source folder:
#   docker build -f deploy/docker/server.Dockerfile --target service -t fedbeam-service .
FROM python:3.11-slim-bookworm AS service

WORKDIR /source
# This installs the source folder, which has no version to pin.
# hadolint ignore=DL3013
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir ".[service]"

# Containers may run as any user, with only /tmp and their volumes writable.
ENV ORT_DISABLE_TELEMETRY=1 HOME=/tmp USER=fedbeam
WORKDIR /tmp
USER 10001:10001
ENTRYPOINT ["fedbeam"]
CMD ["server", "--help"]

FROM service AS server

# The default index would bring 5 GB of CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
USER 0
WORKDIR /source
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint constraints.txt --index-url "$TORCH_INDEX" torch \
    && pip install --no-cache-dir --constraint constraints.txt ".[server]"

WORKDIR /tmp
USER 10001:10001
