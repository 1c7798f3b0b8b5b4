apiVersion: apps/v1
kind: DaemonSet
metadata: {name: bcsdns-node}
spec:
  # Each new pod takes a snapshot from a voter.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 5}
  # Kubernetes cannot change a selector, so it keeps the word of the releases that ran learners here.
  selector:
    matchLabels: {app.kubernetes.io/name: bcsdns, app.kubernetes.io/component: learner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bcsdns, app.kubernetes.io/component: learner}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9153"}
    spec:
      serviceAccountName: bcsdns-node
      # The node's resolver is the upstream. The cluster's would be this server.
      dnsPolicy: Default
      # The Service bcsdns would set variables that look like flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [operator: Exists]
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
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: BCSDNS_NODE_ID, value: node-$(NODE_NAME)}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: BCSDNS_PEER_LISTEN, value: "[$(POD_IP)]:7400"}
        # Without a CPU limit there would be one for each of the machine's cores.
        - {name: BCSDNS_WORKERS, value: "2"}
        - {name: BCSDNS_MIRROR_GROUP, value: "true"}
        - {name: BCSDNS_MIRROR_SIBLINGS, value: "true"}
        - {name: BCSDNS_WATCH_CLUSTERS, value: "false"}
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
      - {name: data, emptyDir: {}}
      - {name: corefile, configMap: {name: bcsdns-corefile}}
      - {name: peers, secret: {secretName: bcsdns-mirrors}}
