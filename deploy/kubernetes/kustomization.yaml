# docs/operations.md has the steps. It needs a Secret named omni-gateway, with the entry `keys`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [gateway.yaml, valkey.yaml, vllm.yaml]
images:
  - name: omni-gateway
    newName: registry.example.com/omni-gateway # where you pushed the Dockerfile's image
    newTag: latest
configMapGenerator:
  - name: omni-gateway
    files: [config.yaml]
    options: {disableNameSuffixHash: true} # the pods reload it, so a change needs no rollout
