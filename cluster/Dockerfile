# docker build -f cluster/Dockerfile -t raysys:0.1.0 .
# PyPI's torch is built for CUDA 13, so GPU nodes need NVIDIA's driver 580 or later.
FROM rayproject/ray:2.61.0-py314-cu130

# pip builds in this folder, and some builders would make it as root.
RUN mkdir /home/ray/app
WORKDIR /home/ray/app
COPY --chown=ray pyproject.toml README.md LICENSE ./
COPY --chown=ray raysys raysys
COPY --chown=ray jobs jobs
RUN pip install --no-cache-dir .

ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    HF_HUB_DISABLE_TELEMETRY=1 \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=raysys.serving.proxy.middlewares
