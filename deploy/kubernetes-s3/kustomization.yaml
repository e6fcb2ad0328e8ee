# ../kubernetes with the store in a bucket, so that the pods share no volume. docs/s3.md has the
# steps. It needs a Secret named omni-gateway-s3, with STORE_URL and the AWS_* variables.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes]
patches:
  - patch: |-
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: omni-gateway-store}
      $patch: delete
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: omni-gateway}
      spec:
        template:
          spec:
            containers:
              - name: gateway
                envFrom:
                  - secretRef: {name: omni-gateway-s3}
                env:
                  - name: STORE_URL # by name too, so that no pod starts with a store of its own
                    valueFrom:
                      secretKeyRef: {name: omni-gateway-s3, key: STORE_URL}
                resources:
                  requests: {ephemeral-storage: 24Gi} # adds store.cache_bytes and a file in transit
            volumes:
              - name: store
                persistentVolumeClaim: null
                emptyDir: {}
