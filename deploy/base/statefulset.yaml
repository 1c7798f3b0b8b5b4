apiVersion: apps/v1
kind: StatefulSet
metadata: {name: bcsdns}
spec:
  replicas: 3
  serviceName: bcsdns
  # A pod with an empty volume is not ready until the others have started.
  podManagementPolicy: Parallel
  # Gives Services time to take a new pod in before the next one stops. Older controllers ignore it here.
  minReadySeconds: 5
  selector:
    matchLabels: {app.kubernetes.io/name: bcsdns, app.kubernetes.io/component: voter}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bcsdns, app.kubernetes.io/component: voter}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9153"}
    spec:
      serviceAccountName: bcsdns
      # The node's resolver is the upstream. The cluster's would be this server.
      dnsPolicy: Default
      # The Service bcsdns would set variables that look like flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        # Preferred, so that it also starts on fewer than three machines.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: bcsdns, app.kubernetes.io/component: voter}
          - weight: 50
            podAffinityTerm:
              topologyKey: topology.kubernetes.io/zone
              labelSelector:
                matchLabels: {app.kubernetes.io/name: bcsdns, app.kubernetes.io/component: voter}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "53"}]
      containers:
      - name: bcsdns
        image: bcsdns:0.1.0
        args: [serve]
        envFrom: [configMapRef: {name: bcsdns-flags}]
        env:
        - {name: BCSDNS_NODE_ID, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: BCSDNS_PEER_LISTEN, value: "[$(POD_IP)]:7400"}
        # Without a CPU limit there would be one for each of the machine's cores.
        - {name: BCSDNS_WORKERS, value: "2"}
        ports:
        - {name: dns, containerPort: 53, protocol: UDP}
        - {name: dns-tcp, containerPort: 53, protocol: TCP}
        - {name: metrics, containerPort: 9153, protocol: TCP}
        - {name: peers, containerPort: 7400, protocol: TCP}
        # A stopping pod must fail this well within its lameduck, as only then does kube-proxy move its UDP flows.
        readinessProbe:
          httpGet: {path: /ready, port: 8181}
          periodSeconds: 1
          failureThreshold: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {path: /health, port: 8080}
          initialDelaySeconds: 60
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          requests: {cpu: 100m, memory: 128Mi}
          limits: {memory: 1Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: data, mountPath: /data}
        - {name: corefile, mountPath: /etc/bcsdns, readOnly: true}
        - {name: peers, mountPath: /tls, readOnly: true}
      volumes:
      - {name: corefile, configMap: {name: bcsdns-corefile}}
      - {name: peers, secret: {secretName: bcsdns-peers}}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: bcsdns}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: bcsdns, app.kubernetes.io/component: voter}
