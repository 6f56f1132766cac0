# From the top of a clone: docker build --file deploy/Dockerfile --tag setfleet .
FROM python:3.11-slim-bookworm AS build
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends build-essential
COPY . /source
# KubeRay needs Ray's job server: --build-arg MORE='ray[default]'
ARG MORE=""
# hadolint ignore=DL3013,SC2086
RUN python -m venv /opt/setfleet \
    && /opt/setfleet/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source $MORE

FROM python:3.11-slim-bookworm
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends libosmesa6 wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 setfleet \
    && install --directory --owner setfleet /runs /monitoring
COPY --from=build /opt/setfleet /opt/setfleet
# The rest keeps a Ray that KubeRay starts from reporting usage, and from asking cloud metadata services.
ENV PATH=/opt/setfleet/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
USER 1000
RUN echo 'provider: {type: local}' > /home/setfleet/ray_bootstrap_config.yaml
WORKDIR /runs
CMD ["setfleet", "--help"]
