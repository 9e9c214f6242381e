# Targets: api, worker (CPU, the default), worker-cuda and worker-vulkan. It needs BuildKit, Docker's default builder.

# Nothing older will do for GPUs: a recent card needs a recent Mesa, and the CUDA build needs Ubuntu 24.04's glibc.
ARG PYTHON_IMAGE=python:3.11-slim-trixie
ARG CUDA_VERSION=12.8.1
# ON compiles for the building machine's CPU. Such an image may crash on any other.
ARG NATIVE=OFF
# The x86 baseline, which other architectures ignore. It is spelled out, as llama.cpp drops it in a reproducible build.
ARG LLAMA_FLAGS="-DLLAVA_BUILD=ON -DGGML_RPC=ON -DGGML_SSE42=ON -DGGML_AVX=ON -DGGML_AVX2=ON -DGGML_BMI2=ON -DGGML_FMA=ON -DGGML_F16C=ON"


FROM ${PYTHON_IMAGE} AS wheel
WORKDIR /src
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .


# llama.cpp's pin is split off, so that it is compiled again only when that one line changes.
FROM ${PYTHON_IMAGE} AS locks
WORKDIR /locks
COPY requirements.txt deploy/requirements-api.txt deploy/requirements-tracing.txt ./
RUN grep '^llama-cpp-python==' requirements.txt >requirements-llama.txt \
    && grep -v '^llama-cpp-python==' requirements.txt >requirements-worker.txt


FROM ${PYTHON_IMAGE} AS llama-cpu
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY --from=locks /locks/requirements-llama.txt .
COPY scripts/slim-llama.cmake .
ARG NATIVE LLAMA_FLAGS
RUN CMAKE_ARGS="${LLAMA_FLAGS} -DGGML_NATIVE=${NATIVE}" \
    SKBUILD_CMAKE_DEFINE=CMAKE_PROJECT_INCLUDE=/src/slim-llama.cmake \
    pip wheel --no-cache-dir --no-deps --no-binary llama-cpp-python --wheel-dir /wheels -r requirements-llama.txt


FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS llama-cuda
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/build
WORKDIR /src
COPY --from=locks /locks/requirements-llama.txt .
COPY scripts/slim-llama.cmake .
ARG NATIVE LLAMA_FLAGS
# Such as 89 or "80;90". Empty is llama.cpp's own list, which covers most GPUs and takes far longer to build.
# A build sees no GPU, so NATIVE=ON needs a value here.
ARG CUDA_ARCHITECTURES=
# /runtime gets those of CUDA's libraries that llama.cpp needs. NCCL is for a kind of split that is not used.
RUN CMAKE_ARGS="${LLAMA_FLAGS} -DGGML_NATIVE=${NATIVE} -DGGML_CUDA=ON -DGGML_CUDA_NCCL=OFF \
    ${CUDA_ARCHITECTURES:+-DCMAKE_CUDA_ARCHITECTURES=${CUDA_ARCHITECTURES}}" \
    SKBUILD_CMAKE_DEFINE=CMAKE_PROJECT_INCLUDE=/src/slim-llama.cmake \
    /opt/build/bin/pip wheel --no-cache-dir --no-deps --no-binary llama-cpp-python --wheel-dir /wheels \
    -r requirements-llama.txt \
    && mkdir /runtime \
    && cp /usr/local/cuda/lib64/libcudart.so.?? /usr/local/cuda/lib64/libcublas*.so.?? /runtime


FROM ${PYTHON_IMAGE} AS llama-vulkan
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential glslc libvulkan-dev spirv-headers \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY --from=locks /locks/requirements-llama.txt .
COPY scripts/slim-llama.cmake .
ARG NATIVE LLAMA_FLAGS
RUN CMAKE_ARGS="${LLAMA_FLAGS} -DGGML_NATIVE=${NATIVE} -DGGML_VULKAN=ON" \
    SKBUILD_CMAKE_DEFINE=CMAKE_PROJECT_INCLUDE=/src/slim-llama.cmake \
    pip wheel --no-cache-dir --no-deps --no-binary llama-cpp-python --wheel-dir /wheels -r requirements-llama.txt


FROM ${PYTHON_IMAGE} AS api
ENV PATH=/opt/llamarelay/bin:$PATH LLAMARELAY_HOST=0.0.0.0 LLAMARELAY_PORT=8000
# Any value adds OpenTelemetry's exporter.
ARG TRACING=
RUN --mount=from=locks,source=/locks,target=/locks \
    python3 -m venv /opt/llamarelay \
    && /opt/llamarelay/bin/pip install --no-cache-dir --no-deps -r /locks/requirements-api.txt \
    ${TRACING:+-r /locks/requirements-tracing.txt}
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install --no-cache-dir --no-deps /wheels/*.whl
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-Sc", "import http.client, os; \
pod = http.client.HTTPConnection('127.0.0.1', int(os.environ['LLAMARELAY_PORT'])); \
pod.request('GET', '/ready'); raise SystemExit(pod.getresponse().status != 200)"]
ENTRYPOINT ["llamarelay"]
CMD ["api"]


# All of a worker but llama.cpp.
FROM ${PYTHON_IMAGE} AS worker-base
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 libstdc++6 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home llamarelay \
    && install --directory --owner 10001 --group 10001 /models /prompts
ENV PATH=/opt/llamarelay/bin:$PATH HF_HOME=/models LLAMARELAY_HEALTH_FILE=/tmp/healthy
ARG TRACING=
RUN --mount=from=locks,source=/locks,target=/locks \
    python3 -m venv /opt/llamarelay \
    && /opt/llamarelay/bin/pip install --no-cache-dir --no-deps -r /locks/requirements-worker.txt \
    ${TRACING:+-r /locks/requirements-tracing.txt}
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install --no-cache-dir --no-deps /wheels/*.whl
# The start period covers a first download.
HEALTHCHECK --interval=10s --timeout=5s --start-period=1h \
    CMD ["sh", "-c", "find \"$LLAMARELAY_HEALTH_FILE\" -newermt '15 seconds ago' | grep -q ."]
ENTRYPOINT ["llamarelay"]
CMD ["worker"]


FROM worker-base AS worker-cuda
COPY --link --from=llama-cuda /runtime /usr/local/cuda/lib64
# NVIDIA's container runtime adds the driver by the first two. Some clusters mount it in /usr/local/nvidia.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/cuda/lib64:/usr/local/nvidia/lib64
# The driver compiles kernels for some GPUs when they are first used. This keeps them for the next start.
ENV CUDA_CACHE_PATH=/models/cuda-cache
RUN --mount=from=llama-cuda,source=/wheels,target=/wheels pip install --no-cache-dir --no-deps /wheels/*.whl
USER 10001:10001


FROM worker-base AS worker-vulkan
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libvulkan1 mesa-vulkan-drivers \
    && rm -rf /var/lib/apt/lists/*
# The driver compiles shaders when they are first used. This keeps them for the next start.
ENV MESA_SHADER_CACHE_DIR=/models/shader-cache
RUN --mount=from=llama-vulkan,source=/wheels,target=/wheels pip install --no-cache-dir --no-deps /wheels/*.whl
USER 10001:10001


FROM worker-base AS worker
RUN --mount=from=llama-cpu,source=/wheels,target=/wheels pip install --no-cache-dir --no-deps /wheels/*.whl
USER 10001:10001
