# The gateway, vLLM on one B200, and Valkey. docs/operations.md has the steps.
# For other hardware, take vLLM's image and flags from `omni-gateway recipe PROFILE`.
name: omni

services:
  gateway:
    build: ../..
    command: [--config, /config/gateway.yaml]
    environment:
      OMNI_GATEWAY_KEYS: ${OMNI_GATEWAY_KEYS:?make a key with `omni-gateway key NAME`}
      # These pass through if they are set, to keep the store in a bucket (docs/s3.md).
      STORE_URL:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_REGION:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1}:8080:8080"]
    volumes:
      - ./config:/config:ro # the folder, because an editor replaces the file
      - store:/data
    networks: [default, state]
    depends_on: [valkey, vllm]
    init: true
    cap_drop: [ALL]
    stop_grace_period: 330s # longer than server.drain_s
    restart: unless-stopped

  # It checks no key, so it publishes no port.
  vllm:
    image: vllm/vllm-openai:v0.20.0
    entrypoint: [bash, -c, 'python3 -m pip install "vllm[audio]" && exec "$$@"', --]
    command:
      - vllm
      - serve
      - nvidia/Nemotron-3-Nano-Omni-30B-A3B-Reasoning-NVFP4
      - --port=8000
      - --trust-remote-code
      - --served-model-name=nvidia/nemotron-3-nano-omni
      - --max-model-len=131072
      - --gpu-memory-utilization=0.9
      - --tensor-parallel-size=1
      - --video-pruning-rate=0.5
      - --max-num-seqs=384
      - --enable-auto-tool-choice
      - --tool-call-parser=qwen3_coder
      - --reasoning-parser=nemotron_v3
      - --mamba-ssm-cache-dtype=float32
      - --enable-prefix-caching
      - --max-num-batched-tokens=8192
      - --chat-template-content-format=string
      - '--media-io-kwargs={"video": {"fps": 2, "num_frames": 256}}'
    environment: [HF_TOKEN]
    volumes: ["weights:/root/.cache/huggingface"]
    ipc: host
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
    restart: unless-stopped

  # Nothing in it needs to outlive it.
  valkey:
    image: valkey/valkey:9.1
    command: [valkey-server, --save, "", --maxmemory, 192mb]
    networks: [state]
    restart: unless-stopped

networks:
  state: {internal: true}

volumes:
  store:
  weights:
