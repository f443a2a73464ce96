# docker build -f cluster/Dockerfile -t raysys:0.1.0 .
FROM rayproject/ray:2.61.0-py311-gpu

WORKDIR /home/ray/app
COPY --chown=ray pyproject.toml README.md LICENSE ./
COPY --chown=ray raysys raysys
COPY --chown=ray jobs jobs
RUN pip install --no-cache-dir .

ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    HF_HUB_DISABLE_TELEMETRY=1 \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=raysys.serving.proxy.middlewares
