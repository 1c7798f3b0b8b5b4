# Puts the pods behind the Service kube-dns, by giving them the label that it selects. That Service stays as it is.
# List this component last, and leave ../../namespace out.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target: {group: apps, kind: StatefulSet|DaemonSet}
  patch: |
    - {op: add, path: /spec/template/metadata/labels/k8s-app, value: kube-dns}
    - {op: add, path: /spec/template/spec/priorityClassName, value: system-cluster-critical}
- target: {kind: StatefulSet}
  patch: |
    - op: add
      path: /spec/template/spec/tolerations
      value:
      - {key: CriticalAddonsOnly, operator: Exists}
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
