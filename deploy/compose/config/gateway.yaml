backends:
  - name: b200
    url: http://vllm:8000/v1
    serves: omni
    profile: b200
    max_in_flight: 384 # vLLM's --max-num-seqs, so that requests wait here, where keys take turns

redis:
  url: redis://valkey:6379/0

store:
  url: ${STORE_URL:-} # s3://bucket/prefix, or empty for the volume

server:
  workers: 2
  watch_config: true
