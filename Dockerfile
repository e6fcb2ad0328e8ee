# Builds for linux/amd64 and linux/arm64: every dependency has a wheel for both.
FROM python:3.12-slim AS build
ARG EXTRAS=otel,redis,s3
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY gateway gateway
RUN python -m venv /opt/gateway \
    && /opt/gateway/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt \
        ".[$EXTRAS]"

FROM python:3.12-slim
# For PDFs that name a Chinese, Japanese or Korean font without embedding it. This one has all three.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends fonts-wqy-zenhei \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/gateway /opt/gateway
RUN useradd --uid 10001 --create-home gateway && install -d -o gateway /data
ENV PATH=/opt/gateway/bin:$PATH XDG_DATA_HOME=/data
USER 10001
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080, timeout=4); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["omni-gateway", "serve", "--host", "0.0.0.0", "--port", "8080"]
