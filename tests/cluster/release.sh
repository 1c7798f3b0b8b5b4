# The installed pods and their group.
# shellcheck shell=bash

# status_of NAMESPACE POD
status_of() {
  kubectl -n "$1" exec "$2" -- bcsdns status -o json
}

# group_is_whole NAMESPACE: three ready pods are the voters of one group, at the addresses that they have now.
group_is_whole() {
  local addresses
  addresses=$(kubectl -n "$1" get pods bcsdns-{0,1,2} -o json | jq -c '[.items[] |
    select(.status.containerStatuses[0].ready and .metadata.deletionTimestamp == null) |
    .status.podIP | if contains(":") then "[\(.)]:7400" else "\(.):7400" end] | sort') &&
    for pod in bcsdns-{0,1,2}; do status_of "$1" "$pod"; done | jq -cs --argjson addresses "$addresses" '
      map({ready, role, leader, phase: .statefulSet.phase, voters: [.members[] | select(.voter).address] | sort}) |
      if (map(.role) | sort) == ["follower", "follower", "leader"] and (map(.leader) | unique | length) == 1
        and all(.ready and .phase == "Running" and .voters == $addresses and (.voters | length) == 3)
      then empty else halt_error end'
}

# kube_dns_has NAME...: the pods behind the Service kube-dns are those of just these workloads, in alphabetical order.
kube_dns_has() {
  prints "$*" jq -r '[.items[].endpoints[]?.targetRef.name | split("-")[0]] | unique | join(" ")' \
    <(kubectl -n kube-system get endpointslices -l kubernetes.io/service-name=kube-dns -o json)
}

# has_no_pods NAMESPACE PREFIX
has_no_pods() {
  local pods
  pods=$(kubectl -n "$1" get pods -o name) && fails grep -E "^pod/$2" <<<"$pods"
}

# pod_field NAMESPACE POD PATH
pod_field() {
  kubectl -n "$1" get pod "$2" -o "jsonpath={$3}"
}

# Steps 3 and 4 of the manual's migration.
take_over() {
  documented migrating kubeDns.takeOver=true
  within 30 group_is_whole kube-system
  stop_coredns
}

stop_coredns() {
  documented migrating --replicas=0
  within 60 has_no_pods kube-system coredns-
  within 30 kube_dns_has bcsdns
}

# stops_at_the_first_pod NAMESPACE COMMAND...: the update that the command begins replaces bcsdns-2, and no other.
stops_at_the_first_pod() {
  local first others
  first=$(pod_field "$1" bcsdns-2 .metadata.uid)
  others=$(ready_pods "$1" | grep -v "$first")
  "${@:2}"
  within 60 fails kubectl -n "$1" wait pod/bcsdns-2 --timeout=0 --for "jsonpath={.metadata.uid}=$first"
  # A good update goes on within 10 s.
  throughout 30 has_ready_pods "$1" "$others"
  note "$(kubectl -n "$1" get pod bcsdns-2 --no-headers | awk '{print $1, $2, $3}')"
}

ready_pods() {
  kubectl -n "$1" get pods -l app.kubernetes.io/component=voter -o json |
    jq -r '.items[] | select(.status.containerStatuses[0].ready and .metadata.deletionTimestamp == null).metadata.uid'
}

has_ready_pods() {
  prints "$2" ready_pods "$1"
}

# apply_with_image FOLDER TAG: through the kustomization `own`, which names the image.
apply_with_image() {
  mkdir -p own
  printf '%s\n' "resources: [../$1]" "images: [{name: bcsdns, newName: $REGISTRY/bcsdns, newTag: $2}]" >own/kustomization.yaml
  kubectl apply -k own
}

add_bcs_objects() {
  kubectl create namespace shop
  kubectl create namespace games
  kubectl apply -f "$PROJECT/tests/cases/bcs.yaml"
}

# pod_on WORKLOAD NODE
pod_on() {
  kubectl -n kube-system get pods --field-selector "spec.nodeName=$2" -o name | sed -n "s|^pod/\(bcsdns-$1-\)|\1|p"
}

# all_follow WORKLOAD: its pod on each node is a current mirror of a voter that does not lead.
all_follow() {
  for node in $NODES; do
    status_of kube-system "$(pod_on "$1" "$node")" | jq -en 'input | .role == "mirror" and .ready and .stale == null
      and .parent.depth == 1 and .parent.node != .leader' || return
  done
}
