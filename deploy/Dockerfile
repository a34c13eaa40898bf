# From the repository's root:
#   docker build --file deploy/Dockerfile --tag streamer:0.1.0 .
#   docker build --file deploy/Dockerfile --tag streamer:0.1.0-cuda --target cuda .
ARG BASE=python:3.11-slim

FROM ${BASE} AS source
WORKDIR /source
COPY . .

FROM source AS build-cpu
RUN --mount=type=cache,target=/root/.cache UV_TORCH_BACKEND=cpu sh deploy/install.sh /opt/streamer

# torch's usual wheels bring the CUDA libraries, and the NVIDIA container runtime brings the driver.
FROM source AS build-cuda
RUN --mount=type=cache,target=/root/.cache sh deploy/install.sh /opt/streamer

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp streamer
ENV PATH=/opt/streamer/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba STREAMER_HOST=0.0.0.0
USER 10001:10001
WORKDIR /tmp
EXPOSE 9464
ENTRYPOINT ["/opt/streamer/bin/entrypoint"]
CMD ["--help"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-cuda /opt/streamer /opt/streamer

FROM runtime AS cpu
COPY --from=build-cpu /opt/streamer /opt/streamer
