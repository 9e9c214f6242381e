# RENDER_GID=$(stat -c %g /dev/dri/renderD128) docker compose -f compose.yaml -f compose.vulkan.yaml up
# For AMD and Intel GPUs on Linux. The host needs only its kernel's driver.
services:
  worker:
    image: llamarelay-worker-vulkan
    build:
      target: worker-vulkan
    devices: ["/dev/dri:/dev/dri"]
    # The worker is not root, so it needs the host's group that owns the device. Its number differs by system.
    group_add: ["${RENDER_GID:-video}"]
