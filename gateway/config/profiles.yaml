# Deployments that others have published. `backend` presets the keys of a backend entry, and
# `launch` holds the published settings. A speed is only routing's first guess.
# `backend` describes those settings and not `recommended`, so that it suits a server with either.
dgx-spark:
  hardware: DGX Spark (GB10)
  backend:
    family: nemotron-omni
    limits: {image: 1, video: 1, audio: 1}
    server_video: {fps: 2, num_frames: 256}
    request_media_kwargs: true
    reasoning_parser: true
    tool_parser: true
    prefix_caching: true
    speed: {prefill_tps: 8900, decode_tps: 60}
  launch:
    model: &omni nvidia/Nemotron-3-Nano-Omni-30B-A3B-Reasoning-NVFP4
    vllm: 0.20.0  # published as "a recent build"; the model card has these flags for this release
    port: 8888
    flags:
      trust-remote-code: true
      gpu-memory-utilization: 0.8
      limit-mm-per-prompt: {video: 1, image: 1, audio: 1}
      media-io-kwargs: {video: {fps: 2, num_frames: 256}}
      allowed-local-media-path: /
      enable-prefix-caching: true
      max-num-batched-tokens: 32768
      reasoning-parser: nemotron_v3
      enable-auto-tool-choice: true
      tool-call-parser: qwen3_coder
    recommended:
      # A scan has an image for each page, and an hour of sound is six or seven items.
      limit-mm-per-prompt: {video: 1, image: 32, audio: 8}
    cautions:
      - If you run another release, pass --vllm-version. From 0.31, pruning video needs another flag.

dgx-spark-marlin:
  hardware: DGX Spark (GB10), Marlin kernels
  backend:
    family: nemotron-omni
    request_media_kwargs: true
    video_pruning_rate: 0.5
    speed: {prefill_tps: 8900, decode_tps: 57}  # prefill as published for dgx-spark
  launch:
    model: *omni
    vllm: 0.20.0
    image: vllm/vllm-openai:v0.20.0-aarch64-cu130-ubuntu2404
    env:
      VLLM_NVFP4_GEMM_BACKEND: marlin
      VLLM_USE_FLASHINFER_MOE_FP4: "0"
      VLLM_MARLIN_USE_ATOMIC_ADD: "1"
    flags:
      trust-remote-code: true
      moe-backend: marlin
      mamba-ssm-cache-dtype: float32
      video-pruning-rate: 0.5
    recommended:
      gpu-memory-utilization: 0.8  # the CPU shares this memory
    cautions:
      - Only some of the settings were published.
      - Another build's Marlin kernel wrote runs of UNK tokens. Run omni-gateway doctor.

b200:
  hardware: One B200
  backend: &datacenter
    family: nemotron-omni
    max_model_len: 16384
    request_media_kwargs: true
    reasoning_parser: false
    tool_parser: false
    # Prefill follows from the peak, which had eight tokens in for each token out.
    speed: {prefill_tps: 100000, decode_tps: 762, peak_tps: 12479}
  launch: &datacenter-launch
    model: *omni
    vllm: 0.20.0
    image: vllm/vllm-openai:v0.20.0
    flags:
      trust-remote-code: true
      served-model-name: nvidia/nemotron-3-nano-omni
      max-model-len: 16384
      gpu-memory-utilization: 0.9
      tensor-parallel-size: 1
    # The model card's. The published context is a text benchmark's, and holds no long video.
    recommended: {max-model-len: 131072, video-pruning-rate: 0.5, max-num-seqs: 384}

h100:
  hardware: One H100
  backend:
    <<: *datacenter
    speed: {prefill_tps: 35000, decode_tps: 250}  # none was published; a third of a B200
  launch:
    <<: *datacenter-launch
    cautions: [FP4 is not native on Hopper.]

hopper-nano-fp8:
  hardware: H100, H200 or Blackwell, text only
  backend:
    family: nemotron-nano
  launch:
    model: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-FP8
    vllm: 0.12.0
    image: vllm/vllm-openai:v0.12.0
    env:
      VLLM_USE_FLASHINFER_MOE_FP8: "1"
      VLLM_FLASHINFER_MOE_BACKEND: throughput
    flags:
      trust-remote-code: true
      async-scheduling: true
      kv-cache-dtype: fp8
    cautions:
      - It needs vLLM 0.11.2 or later. Use the fp8 KV cache only with the FP8 checkpoint.

jetson-thor:
  hardware: Jetson Thor, text only
  backend: &edge
    family: nemotron-nano
    max_model_len: 262144
    reasoning_parser: true
    tool_parser: true
    max_in_flight: 8
  launch: &edge-launch
    model: &nano nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16
    image: ghcr.io/nvidia-ai-iot/vllm:latest-jetson-thor
    docker: [--runtime=nvidia, --ipc=host]
    flags:
      trust-remote-code: true
      max-num-seqs: 8
      max-model-len: 262144
      enable-auto-tool-choice: true
      tool-call-parser: qwen3_coder
      reasoning-parser-plugin: nano_v3_reasoning_parser.py
      reasoning-parser: nano_v3
    cautions:
      - --mamba-ssm-cache-dtype was published as float32 for accuracy, and float16 for speed.

dgx-spark-nano:
  hardware: DGX Spark (GB10), text only
  backend: *edge
  launch:
    <<: *edge-launch
    image: nvcr.io/nvidia/vllm:25.12.post1-py3
    docker: [--gpus=all, --ipc=host]

intel-arc:
  hardware: Four Intel Arc B60 or B70, text only
  backend:
    family: nemotron-nano
    max_model_len: 8192
  launch:
    model: *nano
    image: vllm/vllm-openai-xpu:latest
    docker:
      - --device=/dev/dri
      - --volume=/dev/dri/by-path:/dev/dri/by-path
      - --shm-size=16g
      - --privileged
      - --ipc=host
    first: source /opt/intel/oneapi/setvars.sh --force
    flags:
      trust-remote-code: true
      tensor-parallel-size: 4
      enforce-eager: true
      async-scheduling: true
      max-model-len: 8192
      enable-auto-tool-choice: true
      tool-call-parser: qwen3_coder
      reasoning-parser-plugin: nano_v3_reasoning_parser.py
      reasoning-parser: nano_v3
    cautions: [The FP8 checkpoint was published with the same settings and no parsers.]

rtx-pro-6000:
  hardware: Four RTX PRO 6000 (SM120), text only
  backend:
    family: nemotron-nano
    max_model_len: 1048576
    reasoning_parser: false
    tool_parser: false
    thinking_off_above: 400000
  launch:
    model: *nano
    vllm: 0.14.0
    env: {VLLM_ATTENTION_BACKEND: FLASHINFER}
    flags:
      trust-remote-code: true
      tensor-parallel-size: 4
      max-model-len: 1048576
      hf-overrides: {max_position_embeddings: 1048576}
      mamba-ssm-cache-dtype: float32
      gpu-memory-utilization: 0.95
      enforce-eager: true
    cautions:
      - Retrieval passed to 1M tokens with thinking off. With it on, it passed at 400k and failed at 450k.
      - In NVIDIA's 25.12 container it passed to 370k with thinking on, and 25.09 cannot load the model.
      - NCCL_ALGO=Ring or NCCL_PROTO=Simple breaks retrieval.

dual-4090-qwen:
  hardware: Two RTX 4090, Qwen3.6, text only
  backend:
    family: qwen3.6
    max_model_len: 102400
    limits: {image: 0, video: 0, audio: 0}
    reasoning_parser: false
    tool_parser: false
    thinking: false
    prefix_caching: true
    max_in_flight: 24
  launch:
    model: RedHatAI/Qwen3.6-35B-A3B-NVFP4
    vllm: 0.19.1
    image: vllm/vllm-openai:v0.19.1
    flags:
      served-model-name: qwen3.6-35-int4
      tensor-parallel-size: 2
      max-model-len: 102400
      kv-cache-dtype: fp8
      enable-prefix-caching: true
      language-model-only: true
      max-num-batched-tokens: 8192
      max-num-seqs: 24
      default-chat-template-kwargs: {enable_thinking: false}
    cautions:
      - Several makers publish an NVFP4 checkpoint of this model. Choose another with --model.
      - It takes over two minutes to start.
