backends:
  - name: b200
    url: http://vllm:8000/v1
    serves: omni
    profile: b200

redis:
  url: redis://valkey:6379/0

server:
  workers: 2
  watch_config: true
