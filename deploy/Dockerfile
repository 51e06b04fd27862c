# From the top of the checkout: docker build -f deploy/Dockerfile -t perdure .
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=postgres,notify,telegram,slack,discord,matrix,email,calendar
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY perdure perdure
RUN python -m venv /opt/perdure \
    && /opt/perdure/bin/pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim-bookworm
# Debian drops a version once it has a security fix, so a pinned one would stop building.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data --no-create-home perdure \
    && install -d -o perdure -g perdure /data /data/jobs
COPY --from=build /opt/perdure /opt/perdure
ENV PATH=/opt/perdure/bin:$PATH PERDURE_HOME=/data/home PERDURE_AUTOSTART=false PERDURE_LOG_FORMAT=json
USER 10001:10001
WORKDIR /data/jobs
VOLUME /data
# tini reaps what the model's commands leave behind.
ENTRYPOINT ["tini", "--", "perdure"]
CMD ["worker"]
