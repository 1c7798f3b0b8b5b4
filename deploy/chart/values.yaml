# docs/operations.md says how to install, upgrade and back up. values.schema.json refuses any key that is not here.

image:
  # No image is published: push your own, and name it here.
  repository: bcsdns
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Such as [{name: my-registry}].
  pullSecrets: []

# Three outlast the loss of one, and five of two.
replicaCount: 3

# The cluster's present DNS server. To take it over or to use its Corefile, install into its namespace.
kubeDns:
  # Put the pods behind its Service, beside CoreDNS's own. Unless `corefile` is set, this implies useCorefile.
  takeOver: false
  # Run CoreDNS's Corefile as it stands, with the files, variables and ports that CoreDNS's Deployment has.
  useCorefile: false
  service: kube-dns
  # The default is coredns. Where there is none, or Helm cannot see the cluster, the ConfigMap below is mounted
  # at /etc/coredns and coredns-custom at /etc/coredns/custom; other files then need extraVolumes.
  deployment: ""
  # The ConfigMap with the Corefile. The default is the one that the Deployment mounts, or else coredns.
  configMap: ""

# The text of a Corefile that listens on port 53: --set-file corefile=Corefile. The default is files/Corefile.
corefile: ""

# Flags of `bcsdns serve`, without the dashes, such as {cluster-id: "10002", autopath: true, namespaces: [a, b]}.
flags: {}

# A volume for each replica. Only custom domains and the history of pods need one.
persistence:
  enabled: false
  size: 2Gi
  # The default is the cluster's default class.
  storageClass: ""

# A mirror on each machine, which gets that machine's queries; see docs/mirrors.md.
nodeLocal:
  enabled: false
  # While no voter is current, one mirror lists and the others believe it. Without this, each lists in its turn.
  # It also holds for the pods of `kernel`, which then listen on port 7400 of their machine unless nodeLocal is enabled.
  trustSiblings: true
# A pod on each machine's own network, which answers that machine's pods from the kernel; see docs/kernel.md.
kernel:
  enabled: false
  # The default is the Service's: with kubeDns.takeOver kube-dns, and else the release's own.
  addresses: []
  # The machine's ends of the pods' links. The default is [veth*, cali*, lxc*, eni*, gke*, azv*].
  interfaces: []
  # For its metrics and probes, on every address of the machine.
  httpPort: 9154
# The index of pods, and the right to list them everywhere.
pods:
  enabled: false
# The annotations bcsdns/visible-to and bcsdns/outside-names of Namespaces; see docs/isolation.md. It implies pods.
isolation:
  enabled: false
  # With enabled, only log and count what they would refuse.
  audit: false
  # The networks of clients that are no pod and see everything, such as the nodes: [192.168.0.0/24].
  trustedClients: []
# Unless isolation is enforced, the API server refuses a new BCS object whose spec.metadata names another namespace
# than its own. It needs Kubernetes 1.30, and is left out before that.
admissionPolicy:
  enabled: true
# Member clusters, and the right to list the Secrets of the release's namespace.
clusters:
  enabled: false
# The ConfigMaps NAME-alerts, for Prometheus's rule_files, and NAME-dashboard, for Grafana.
monitoring:
  enabled: false

# A Secret of yours with the key `token`. The API then takes that token from anywhere, and not only programs in the pod.
apiTokenSecret: ""

peers:
  # Turn this off if you or cert-manager make the Secret NAME-peers.
  createSecret: true

# `helm test`, which needs Kubernetes 1.29.
test:
  # The address or host name of the server to compare with. The default is CoreDNS.
  old: ""
  # More arguments for `bcsdns compare`.
  extraArgs: []

# The release's own Service, which selects only its pods.
serviceType: ClusterIP
service:
  clusterIP: ""
  ipFamilyPolicy: ""
  annotations: {}

# There is no CPU limit, as a throttled server drops queries.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

# With takeOver, the default is system-cluster-critical.
priorityClassName: ""
nodeSelector: {kubernetes.io/os: linux}
# These three are for the replicas; mirrors run on every machine that nodeSelector allows.
# The default affinity prefers different machines and zones. With takeOver or useCorefile, CoreDNS's tolerations are added.
affinity: {}
tolerations: []
topologySpreadConstraints: []

# It is left out while another budget selects the pods, as a pod with two cannot be evicted.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# It is raised to 25 s more than the Corefile's lameduck.
terminationGracePeriodSeconds: 30

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
  sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "53"}]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# Variables and files that the Corefile names, as a pod's spec has them.
env: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
# For every object.
customLabels: {}
# NAME, which is by default the release's name, with -bcsdns added if it lacks that word.
fullnameOverride: ""
