# Serves an export with TensorFlow Serving: `docker compose up`. docs/serving.md explains it.
name: ncf-tf

services:
  serving:
    image: tensorflow/serving:2.19.1
    platform: linux/amd64
    # The image starts the server from a shell, which as process 1 would ignore the signal to stop.
    init: true
    restart: unless-stopped
    # No batching: with it, one client's odd request stalls or fails the others'.
    command: ["--model_config_file=/config/models.config"]
    # The server has no authentication, and its answers reveal what users have taken.
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
    volumes:
      - type: bind
        source: ${NCF_TF_EXPORT_DIR:-./saved_models/neumf}
        target: /models/neumf
        read_only: true
        # Docker would create a missing folder as root, and ncf-tf could not publish in it.
        bind:
          create_host_path: false
      - type: bind
        source: ./deploy
        target: /config
        read_only: true
        bind:
          create_host_path: false
