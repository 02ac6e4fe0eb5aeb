# An image for every node of a cluster. It has not been built or run. From the root of the repository:
#   docker build --file examples/cluster/Dockerfile --tag ray-rl:0.3.0 .
FROM python:3.11-slim-bookworm

# OpenCV needs the two libraries, and KubeRay's health probes may call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgl1 libglib2.0-0 wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/ray_rl
COPY pyproject.toml setup.cfg README.md ci/constraints.txt ./
COPY ray_rl ray_rl
RUN pip install --no-cache-dir --constraint constraints.txt '.[cluster]'

RUN useradd --create-home --uid 1000 ray
USER 1000

# Your envs and settings go here, so that every node has them.
WORKDIR /home/ray/project
COPY examples ./
ENV PYTHONPATH=/home/ray/project
