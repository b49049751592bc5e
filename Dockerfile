# Any Debian-like image with Python 3.11 or newer will do.
ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/nearcube
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY app app
# Such as "cluster".
ARG EXTRAS=
RUN /opt/nearcube/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /cache --shell /usr/sbin/nologin nearcube \
    && install --directory --owner nearcube --group nearcube /data /cache
COPY --from=build /opt/nearcube /opt/nearcube

# Kernels are compiled for the CPU that runs them, so at the first start and not here. /cache keeps them.
ENV PATH=/opt/nearcube/bin:$PATH \
    NUMBA_CACHE_DIR=/cache \
    NEARCUBE_DATA=/data \
    NEARCUBE_HOST=0.0.0.0 \
    NEARCUBE_PORT=8000 \
    NEARCUBE_MAKE_KEY=1
USER 10001:10001
WORKDIR /data
VOLUME ["/data", "/cache"]
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['NEARCUBE_PORT'])); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["nearcube"]
CMD ["serve"]
