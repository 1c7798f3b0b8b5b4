# Member clusters: docs/clusters.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rights.yaml]
configMapGenerator:
- name: bcsdns-flags
  behavior: merge
  literals: [BCSDNS_WATCH_CLUSTERS=true]
