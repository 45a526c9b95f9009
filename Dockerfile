# Any Debian or Ubuntu whose python3 is 3.11 to 3.13. PyTorch's CUDA wheels carry their own CUDA libraries.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates ffmpeg libgl1 libosmesa6 python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv

# DEVICE is cpu or cuda. The CPU build of PyTorch comes from CPU_INDEX; all else from pip's own index.
ARG DEVICE=cpu
ARG CPU_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1
COPY constraints.txt /opt/deeprl/
RUN case "$DEVICE" in \
        cpu) pip install -c /opt/deeprl/constraints.txt --no-deps --index-url "$CPU_INDEX" torch ;; \
        cuda) pip install -c /opt/deeprl/constraints.txt torch ;; \
        *) echo "DEVICE must be cpu or cuda" >&2; exit 1 ;; \
    esac

COPY pyproject.toml README.md LICENSE /opt/deeprl/
COPY conf /opt/deeprl/conf
COPY deeprl /opt/deeprl/deeprl
COPY scripts /opt/deeprl/scripts
RUN pip install -c /opt/deeprl/constraints.txt "/opt/deeprl[video,onnx,joblib]" \
    && useradd --non-unique --uid 1000 deeprl \
    && install -d -o deeprl /data

# Caches go to /tmp, so that the image also runs as any --user.
ENV HOME=/tmp USER=deeprl NUMBA_CACHE_DIR=/tmp/numba MUJOCO_GL=osmesa \
    IMAGEIO_FFMPEG_EXE=/usr/bin/ffmpeg NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER deeprl
WORKDIR /data
EXPOSE 6006
CMD ["python", "-m", "deeprl.train", "algo=cofpac", "env=Reacher"]
