# Starts and stops the cluster's parts. The control plane is at 172.30.0.1, and the nodes' resolver at 172.30.0.53.
# The node n1 is 172.30.0.11 and has its pods in 10.244.1.0/24, and so on.
# shellcheck shell=bash

export NODES="n1 n2 n3"

start_network() {
  skip_duplicate_detection
  ip link set lo up
  # Addresses of the link layer are fixed, or a node that comes back would meet outdated ARP entries.
  ip link add br0 address 02:00:00:00:00:01 up type bridge
  ip_each address add 172.30.0.1/24 dev br0
  ip_each address add 172.30.0.53/24 dev br0
  # It leads nowhere, but kubeadm wants one.
  ip_each route add default dev br0
  for node in $NODES; do
    ip_each route add "10.244.${node#n}.0/24" via "172.30.0.1${node#n}"
  done
}

# The resolver has the whole root zone, and so asks nobody.
start_resolver() {
  printf '%s\n' '. 60 SOA ns.test. admin.test. 1 60 60 60 60' '*.example.com. 60 A 203.0.113.53' >"$LAB/root.zone"
  [[ $FAMILIES != *6* ]] || in_family 6 <<<'*.example.com. 60 AAAA 203.0.113.53' >>"$LAB/root.zone"
  printf '%s\n' '. {' "bind $(primary 172.30.0.53)" "file $LAB/root.zone" '}' >"$LAB/resolver.conf"
  "$COREDNS" -conf "$LAB/resolver.conf" &>"$LAB/log/resolver" &
}

make_credentials() {
  cat >"$LAB/kubeadm.yaml" <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "$(primary 172.30.0.1)"}
nodeRegistration: {name: lab, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
certificatesDir: $LAB/pki
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: "$(all_families 10.96.0.0/16)", podSubnet: "$(all_families 10.244.0.0/16)"}
dns: {imageRepository: $REGISTRY, imageTag: "1"}
END
  kubeadm init phase certs all --config "$LAB/kubeadm.yaml"
  kubeadm kubeconfig user --config "$LAB/kubeadm.yaml" --client-name admin --org system:masters >"$KUBECONFIG"
  for node in $NODES; do
    mkdir -p "$LAB/$node"/{lib,log}
    kubeadm kubeconfig user --config "$LAB/kubeadm.yaml" --client-name "system:node:$node" --org system:nodes >"$LAB/$node/kubelet.conf"
  done
}

# The controllers start anew with the API server, as they do in a real cluster once they have lost their lease.
start_control_plane() {
  local pki=$LAB/pki
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$(primary 172.30.0.1)" \
    --service-cluster-ip-range "$(all_families 10.96.0.0/16)" \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" --client-ca-file "$pki/ca.crt" \
    --authorization-mode Node,RBAC --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$pki/sa.pub" --service-account-signing-key-file "$pki/sa.key" \
    --kubelet-client-certificate "$pki/apiserver-kubelet-client.crt" --kubelet-client-key "$pki/apiserver-kubelet-client.key" \
    --kubelet-preferred-address-types InternalIP &>>"$LAB/log/kube-apiserver" &
  echo $! >"$LAB/control-plane.pids"
  within 120 kubectl get --raw /readyz
  kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0 --root-ca-file "$pki/ca.crt" \
    --service-account-private-key-file "$pki/sa.key" --flex-volume-plugin-dir "$LAB/flex" &>>"$LAB/log/kube-controller-manager" &
  echo $! >>"$LAB/control-plane.pids"
  kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0 &>>"$LAB/log/kube-scheduler" &
  echo $! >>"$LAB/control-plane.pids"
}

stop_control_plane() {
  xargs kill -KILL <"$LAB/control-plane.pids"
  within 10 fails kubectl get --raw /readyz
}

# init_of NODE: the id of its process 1, which is the only child of its unshare.
init_of() {
  pgrep -P "$(<"$LAB/$1/pid")"
}

# on NODE COMMAND...
on() {
  nsenter --all --target "$(init_of "$1")" -- "${@:2}"
}

start_node() {
  (
    while read -r _ folder; do
      mkdir -p "$folder/$1"
      echo "$BASHPID" >"$folder/$1/cgroup.procs"
    done <<<"$CGROUPS"
    exec unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc "$HERE/node" "$1"
  ) &>>"$LAB/$1/log/init" &
  echo $! >"$LAB/$1/pid"
  within 30 grep -x unshare "/proc/$!/comm"
  within 30 init_of "$1"
  ip link add "$1" master br0 up type veth peer name eth0 address "02:00:00:00:00:1${1#n}" netns "$(init_of "$1")"
}

# The node keeps its /var/lib, and nobody hears of its end.
cut_power() {
  local init
  init=$(init_of "$1")
  ip link delete "$1"
  kill -KILL "$init"
  within 30 test ! -e "/proc/$init"
}

# kubeadm's own CoreDNS. Release 1.8.4 lacks the option `disable` of `cache`, so it is taken out before any pod starts.
install_coredns() {
  kubeadm init phase addon coredns --config "$LAB/kubeadm.yaml" --kubeconfig "$KUBECONFIG"
  if [[ $("$COREDNS" -version) == CoreDNS-1.8.* ]]; then
    kubectl -n kube-system get configmap coredns -o json | jq '.data.Corefile |= gsub(" *disable .*\n"; "")' | kubectl replace -f -
  fi
}

start_cluster() {
  start_network
  start_resolver
  make_credentials
  etcd --data-dir "$LAB/etcd" &>"$LAB/log/etcd" &
  make_images &
  local images=$!
  start_control_plane
  wait "$images"
  install_coredns
  for node in $NODES; do start_node "$node"; done
  for node in $NODES; do
    within 120 kubectl wait --for=condition=Ready "node/$node"
    # The controller would hand out the ranges in the order in which the nodes came.
    kubectl patch node "$node" --patch "$(each_family "10.244.${node#n}.0/24" | jq -Rnc '{spec: ([inputs] | {podCIDR: .[0], podCIDRs: .})}')"
  done
  primary <"$HERE/workloads.yaml" >"$LAB/workloads.yaml"
  within 60 kubectl apply -f "$LAB/workloads.yaml"
  kubectl -n kube-system rollout status deployment coredns --timeout=120s
  kubectl -n e2e rollout status daemonset probe --timeout=120s
  kubectl -n e2e wait --for=condition=Ready pod/client --timeout=120s
  within 60 probes_are_answered
  note "$(kubelet --version), $("$COREDNS" -version | sed -n 1p)"
}

# A default StorageClass, which kubeadm does not make, with 12 local volumes on each node.
add_storage_class() {
  kubectl apply -f - <<END
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
END
  for node in $NODES; do
    for volume in {1..12}; do
      mkdir -p "$LAB/$node/lib/volumes/$volume"
      cat <<END
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: $node-$volume}
spec:
  storageClassName: local
  capacity: {storage: 2Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/lib/volumes/$volume}
  nodeAffinity: {required: {nodeSelectorTerms: [matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [$node]}]]}}
END
    done
  done | kubectl apply -f -
}
