apiVersion: apps/v1
kind: Deployment
metadata:
  name: omni-gateway
spec:
  selector:
    matchLabels: {app: omni-gateway}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: omni-gateway}
    spec:
      terminationGracePeriodSeconds: 345 # server.notice_s, server.drain_s and the last writes
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: omni-gateway}
      containers:
        - name: gateway
          image: omni-gateway
          args: [--config, /config/config.yaml]
          env:
            - name: OMNI_GATEWAY_KEYS
              valueFrom:
                secretKeyRef: {name: omni-gateway, key: keys}
            - {name: XDG_CACHE_HOME, value: /tmp/cache}
          ports: [{name: http, containerPort: 8080}]
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          resources:
            requests: {cpu: "1", memory: 3Gi, ephemeral-storage: 8Gi}
            limits: {memory: 10Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: store, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: omni-gateway}
        - name: store
          persistentVolumeClaim: {claimName: omni-gateway-store}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: omni-gateway
spec:
  selector: {app: omni-gateway}
  ports: [{name: http, port: 8080, targetPort: http}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: omni-gateway-store
spec:
  accessModes: [ReadWriteMany] # add the storageClassName of your NFS or CephFS
  resources:
    requests: {storage: 100Gi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: omni-gateway
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: omni-gateway}
  minReplicas: 2
  maxReplicas: 8
  # One process relays on one core, so the target stays under that. A queue for the backends
  # calls for more GPUs, and not for more gateways.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 600} # a pod takes its media cache with it
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: omni-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # no pod is ready while every backend is down
  selector:
    matchLabels: {app: omni-gateway}
---
# Neither Valkey nor vLLM checks a key, so only the gateway may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: behind-omni-gateway
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [valkey, vllm]}]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: omni-gateway}
