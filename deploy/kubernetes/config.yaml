# One entry for each vLLM pod, and not one for their Service, so that the gateway can choose.
backends: # max_in_flight is vLLM's --max-num-seqs, so that requests wait here, where keys take turns
  - {name: vllm-0, url: "http://vllm-0.vllm:8000/v1", serves: omni, profile: b200, max_in_flight: 384}
  - {name: vllm-1, url: "http://vllm-1.vllm:8000/v1", serves: omni, profile: b200, max_in_flight: 384}

redis:
  url: redis://valkey:6379/0

store:
  url: ${STORE_URL:-} # s3://bucket/prefix, or empty for the volume

media:
  workers: 4 # the default would count the node's cores
  max_worker_bytes: 2147483648

server:
  watch_config: true
  notice_s: 10
  drain_s: 300
