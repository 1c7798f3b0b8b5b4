# The index of pods: docs/pods.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: bcsdns-flags
  behavior: merge
  literals: [BCSDNS_WATCH_PODS=true]
patches:
- target: {kind: ClusterRole, name: bcsdns}
  patch: |
    - {op: add, path: /rules/-, value: {apiGroups: [''], resources: [pods], verbs: [list, watch]}}
