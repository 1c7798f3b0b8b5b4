# Alert rules and a dashboard, as ConfigMaps for Prometheus to mount and Grafana's sidecar to find.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
generatorOptions: {disableNameSuffixHash: true}
configMapGenerator:
- name: bcsdns-alerts
  files: [alerts.yaml]
- name: bcsdns-dashboard
  files: [bcsdns.json=dashboard.json]
  options:
    labels: {grafana_dashboard: "1"}
