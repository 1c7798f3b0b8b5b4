# The group has taken over kube-dns, and isolation is turned on by the commands of docs/isolation.md.
# shellcheck shell=bash

NODE_NETWORK=$(all_families 172.30.0.0/24) && export NODE_NETWORK
DB=db.vault.svc.cluster.local DB_ADDRESS=$(primary 10.96.7.9) OUTSIDE=$(primary 203.0.113.53)
GETENT="getent ahostsv${FAMILIES%% *}"

# run_pod NAMESPACE NAME SPEC [COMMAND...]: SPEC is JSON with more fields.
run_pod() {
  local spec
  spec=$(jq -c '{spec: (. + {terminationGracePeriodSeconds: 0, tolerations: [{operator: "Exists"}]})}' <<<"$3")
  kubectl -n "$1" run "$2" --image "$REGISTRY/client:1" --restart Never --overrides "$spec" ${4:+--command -- "${@:4}"}
}

add_tenants() {
  for namespace in vault shop lab; do
    kubectl create namespace "$namespace"
    within 30 kubectl -n "$namespace" get serviceaccount default
    run_pod "$namespace" client '{}'
  done
  run_pod lab host '{"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}'
  kubectl -n vault create service clusterip db --tcp 5432 --clusterip "$DB_ADDRESS"
  for pod in {vault,shop,lab}/client lab/host; do
    kubectl -n "${pod%/*}" wait "pod/${pod#*/}" --for condition=Ready --timeout 90s
  done
}

# gets POD NAME ADDRESS: by the pod's own resolver and search list. Without an address, the lookup must fail.
gets() {
  local output
  output=$(kubectl -n "${1%/*}" exec "${1#*/}" -- bash -c "$GETENT $2 || echo none") &&
    prints "${3:-none}" awk 'NR == 1 {print $1}' <<<"$output"
}

has_logged() {
  kubectl -n kube-system logs -l app.kubernetes.io/name=bcsdns --tail -1 | grep "$1"
}

audit_names_the_stranger() {
  within 10 gets lab/client db.vault "$DB_ADDRESS"
  within 10 has_logged 'isolation would refuse a query.*lab/client'
  gets shop/client db.vault "$DB_ADDRESS"
  fails has_logged 'would refuse a query.*shop/client'
}

only_friends_resolve() {
  gets vault/client db "$DB_ADDRESS"
  gets shop/client db.vault "$DB_ADDRESS"
  gets lab/host db.vault "$DB_ADDRESS"
  for name in db.vault "$DB." "${DB_ADDRESS//[.:]/-}.vault.pod.cluster.local"; do gets lab/client "$name"; done
  prints "" kubectl -n lab exec client -- dig +short -x "$DB_ADDRESS"
  prints "$DB." kubectl -n shop exec client -- dig +short -x "$DB_ADDRESS"
}

# The one on a client's own node sees the bridge's address, and the Service picks that one only now and then.
each_address_of_each_pod_knows_its_clients() {
  local addresses ask
  addresses=$(kubectl -n kube-system get pods bcsdns-{0,1,2} -o 'jsonpath={.items[*].status.podIPs[*].ip}')
  for address in $addresses; do
    ask=(-- dig +short "@$address" "$DB" "$(type_of "$DB_ADDRESS")")
    prints "$DB_ADDRESS" kubectl -n lab exec host "${ask[@]}"
    prints "$DB_ADDRESS" kubectl -n shop exec client "${ask[@]}"
    prints "" kubectl -n lab exec client "${ask[@]}"
  done
}

outside_names_are_limited() {
  documented isolation bcsdns/outside-names
  within 10 gets shop/client ads.example.com
  gets shop/client pay.example.com "$OUTSIDE"
  gets lab/client ads.example.com "$OUTSIDE"
}

# Each pod's first act is one lookup, which comes before its kubelet has reported its address.
first_lookups_succeed() {
  local pods=() output
  for number in 1 2; do
    for pair in vault:db shop:db.vault lab:ads.example.com; do
      run_pod "${pair%:*}" "new-$number" '{}' bash -c "TIMEFORMAT=%R && time $GETENT ${pair#*:} >/dev/null"
      pods+=("${pair%:*}/new-$number")
    done
  done
  for pod in "${pods[@]}"; do
    kubectl -n "${pod%/*}" wait "pod/new-${pod##*-}" --for 'jsonpath={.status.containerStatuses[0].state.terminated}' --timeout 90s
    output+=" $(kubectl -n "${pod%/*}" logs "${pod#*/}")"
    prints 0 pod_field "${pod%/*}" "${pod#*/}" .status.containerStatuses[0].state.terminated.exitCode
  done
  note "seconds:$output"
}

top_names_a_probe() {
  documented asking "top clients --group" | awk 'NR == 2 {print $2, $4}' | grep -x 'e2e DaemonSet/probe'
}

step "bcsdns takes over" take_over
step "three tenants have a pod each, and one a Service" add_tenants
since=$(now_ms)
step "the audit is rolled out" documented isolation isolation.audit=true
step "a namespace is annotated" documented isolation bcsdns/visible-to
check "the audit answers a stranger, and logs it" audit_names_the_stranger
step "isolation is rolled out" documented isolation isolation.audit=false
step "the pods are one group" within 60 group_is_whole kube-system
check "its own pods, a friend's and a trusted node resolve the Service, and another namespace's pod cannot" only_friends_resolve
check "each server tells a node, a friend and a stranger apart, in each family" each_address_of_each_pod_knows_its_clients
check "a namespace's pods get only the outside names that it lists" outside_names_are_limited
check "new pods' first lookups succeed" first_lookups_succeed
check "top names the heaviest pod" top_names_a_probe
check "the look-ups pass" look_ups_pass
check "no query was lost" no_query_is_lost "$since"
