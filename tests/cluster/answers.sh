# The answers that pods get.
# shellcheck shell=bash

in_client() {
  kubectl -n e2e exec client -- "$@"
}

# resolves NAME ADDRESS SERVER: asked from the first node, which needs no API server.
resolves() {
  prints "$2" sort <(on n1 dig +short +tries=1 +time=2 "@$3" "$1")
}

look_ups_pass() {
  local address program service=(service dns-test-service-3 -n e2e)
  address=$(primary 10.96.7.8) program=$(primary <"$HERE/look-ups")
  {
    in_client bash -c "$program" - names
    kubectl patch "${service[@]}" -p '{"spec": {"externalName": "bar.example.com"}}'
    in_client bash -c "$program" - changed bar.example.com. CNAME
    kubectl patch "${service[@]}" -p "$(primary '{"spec": {"type": "ClusterIP", "externalName": null, "clusterIP": "10.96.7.8", "ports": [{"port": 80}]}}')"
    in_client bash -c "$program" - changed "$address" "$(type_of "$address")"
  } >"$LAB/look-ups"
  kubectl delete "${service[@]}"
  kubectl apply -f "$LAB/workloads.yaml"
  note "$(grep -c '^ok' "$LAB/look-ups") of 66"
  fails grep '^FAIL' "$LAB/look-ups"
  prints 66 grep -c '^ok' "$LAB/look-ups"
}

# A Service of all the cluster's families has each address and its PTR record, at each address of each server.
each_family_is_served() {
  local address addresses server servers name=all-families.e2e.svc.cluster.local.
  addresses=$(kubectl -n e2e create service clusterip all-families --tcp 80 --dry-run=client -o json |
    jq '.spec.ipFamilyPolicy = "PreferDualStack"' | kubectl create -f - -o 'jsonpath={.spec.clusterIPs[*]}')
  servers=$(kubectl -n kube-system get pods bcsdns-{0,1,2} -o 'jsonpath={.items[*].status.podIPs[*].ip}')
  prints "$(wc -w <<<"$FAMILIES")" wc -w <<<"$addresses"
  for server in $servers; do
    for address in $addresses; do
      within 15 prints "$address" in_client dig +short "@$server" "$name" "$(type_of "$address")"
      prints "$name" in_client dig +short +tcp "@$server" -x "$address"
    done
  done
  note "$addresses"
}

# serves_a_new_service NAME: each pod behind kube-dns comes to answer for it, so none lives on old records.
serves_a_new_service() {
  local address server servers
  address=$(kubectl -n e2e create service clusterip "$1" --tcp 80 -o 'jsonpath={.spec.clusterIP}')
  servers=$(kubectl -n kube-system get endpointslices -l kubernetes.io/service-name=kube-dns -o json |
    jq -er '.items[].endpoints[] | select(.conditions.ready).addresses[0]')
  for server in $servers; do within 15 resolves "$1.e2e.svc.cluster.local" "$address" "$server"; done
}

# each_pod_resolves NAMESPACE NAME ADDRESS
each_pod_resolves() {
  for pod in bcsdns-{0,1,2}; do
    within 15 resolves "$2" "$3" "$(pod_field "$1" "$pod" .status.podIP)" || return
  done
}
