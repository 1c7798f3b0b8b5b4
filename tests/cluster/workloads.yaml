# A probe of the Service kube-dns on each node, and the client and the Services that the look-ups need.
apiVersion: v1
kind: Namespace
metadata: {name: e2e}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: probe, namespace: e2e}
spec:
  selector: {matchLabels: {app: probe}}
  template:
    metadata: {labels: {app: probe}}
    spec:
      terminationGracePeriodSeconds: 0
      tolerations: [operator: Exists]
      containers:
      - name: probe
        image: registry.test/client:1
        command: [probe, "10.96.0.10", "10.96.0.1", "203.0.113.53"]
        resources: {requests: {cpu: 100m}}
---
apiVersion: v1
kind: Pod
metadata: {name: client, namespace: e2e, labels: {dns-test: "true"}}
spec:
  nodeName: n1
  hostname: dns-querier-2
  subdomain: dns-test-service-2
  terminationGracePeriodSeconds: 0
  tolerations: [operator: Exists]
  containers: [{name: client, image: "registry.test/client:1", resources: {requests: {cpu: 100m}}}]
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: dns-test-service, namespace: e2e}, spec: {clusterIP: None, selector: {dns-test: "true"}, ports: [{name: http, port: 80}]}}
- {apiVersion: v1, kind: Service, metadata: {name: dns-test-service-2, namespace: e2e}, spec: {clusterIP: None, selector: {dns-test: "true"}, ports: [{name: http, port: 80}]}}
- {apiVersion: v1, kind: Service, metadata: {name: test-service-2, namespace: e2e}, spec: {clusterIP: "10.96.7.7", selector: {dns-test: "true"}, ports: [{name: http, port: 80}]}}
- {apiVersion: v1, kind: Service, metadata: {name: dns-test-service-3, namespace: e2e}, spec: {type: ExternalName, externalName: foo.example.com}}
