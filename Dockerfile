# docs/install.md has the flags that the sandbox needs in a container.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
# Debian drops a package's old versions, so a pin would break the build at the next security update.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git git-lfs openssh-client python3 tini \
    && rm -rf /var/lib/apt/lists/*
# The owner of the project that is mounted.
ARG UID=1000
RUN useradd --create-home --no-log-init --uid "$UID" foxden \
    && install -d -o foxden -g foxden /project /var/lib/foxden
COPY --from=build /installed/bin/foxden /usr/local/bin/foxden
USER $UID
ENV FOXDEN_HOME=/var/lib/foxden LANG=C.UTF-8
VOLUME /var/lib/foxden
WORKDIR /project
# The orphans of commands need a process 1 that reaps them.
ENTRYPOINT ["tini", "--", "foxden"]
