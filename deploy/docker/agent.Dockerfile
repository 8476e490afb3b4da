# An agent, with no torch and no server libraries. In the source folder:
#   docker build -f deploy/docker/agent.Dockerfile -t fedbeam-agent .
FROM python:3.11-slim-bookworm

ENV ORT_DISABLE_TELEMETRY=1
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir /source

USER 10001:10001
ENTRYPOINT ["fedbeam"]
CMD ["agent", "--help"]
