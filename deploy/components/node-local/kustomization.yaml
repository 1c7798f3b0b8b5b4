# A mirror on each machine, which gets that machine's queries.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rights.yaml, daemonset.yaml]
patches:
- target: {kind: Service, name: bcsdns}
  patch: |
    - {op: add, path: /spec/trafficDistribution, value: PreferSameNode}
