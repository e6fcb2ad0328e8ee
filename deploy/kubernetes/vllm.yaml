# Two B200s. For other hardware, take the image and flags from `omni-gateway recipe PROFILE`.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: vllm
spec:
  serviceName: vllm
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # vLLM would take a Service's VLLM_PORT for its own setting
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.20.0
          command: [bash, -c, 'python3 -m pip install "vllm[audio]" && exec "$@"', --]
          args:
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
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: omni-gateway, key: hf-token, optional: true}
          ports: [{name: http, containerPort: 8000}]
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 360 # an hour, for the first download
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: weights, mountPath: /root/.cache/huggingface}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 16Gi}
  volumeClaimTemplates:
    - metadata:
        name: weights
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  clusterIP: None
  publishNotReadyAddresses: true # the gateway checks each pod itself
  selector: {app: vllm}
  ports: [{name: http, port: 8000, targetPort: http}]
