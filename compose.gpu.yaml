# docker compose -f compose.yaml -f compose.gpu.yaml up
# Needs the NVIDIA Container Toolkit. Every worker sees all GPUs, and spreads its model over them.
services:
  worker:
    image: llamarelay-worker-cuda
    build:
      target: worker-cuda
      args:
        CUDA_ARCHITECTURES: ${CUDA_ARCHITECTURES:-}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
