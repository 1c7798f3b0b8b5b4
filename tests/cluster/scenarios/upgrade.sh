# An installation made from the last release's manifests and program, with a learner on each node, is upgraded in place.
# shellcheck shell=bash

install_the_release() {
  bcsdns_image "$REGISTRY/bcsdns:released" "$RELEASED/bcsdns"
  load_image "$REGISTRY/bcsdns:released"
  cp -r "$RELEASED/deploy" released
  apply_with_image released/overlays/node-local released
  within 120 group_is_whole bcsdns
  kubectl -n bcsdns rollout status daemonset bcsdns-node --timeout=180s
}

add_a_domain() {
  kubectl -n bcsdns port-forward bcsdns-0 9153 &
  within 15 bcsdns domain add db.c1.bcscustom.com 192.0.2.1
  kill $!
  each_pod_resolves bcsdns db.c1.bcscustom.com 192.0.2.1
}

volumes() {
  kubectl -n bcsdns get pvc -o 'jsonpath={.items[*].spec.volumeName}'
}

upgrade() {
  local before
  before=$(volumes)
  apply_with_image deploy/overlays/node-local "$VERSION"
  kubectl -n bcsdns rollout status daemonset bcsdns-node --timeout=180s
  kubectl -n bcsdns rollout status statefulset bcsdns --timeout=180s
  within 30 group_is_whole bcsdns
  for pod in bcsdns-{0,1,2}; do prints "$REGISTRY/bcsdns:$VERSION" pod_field bcsdns "$pod" '.spec.containers[0].image'; done
  prints "$before" volumes
}

# Asks the Service for as long as the file `asking` is there.
keep_asking() {
  local address
  address=$(kubectl -n bcsdns get service bcsdns -o 'jsonpath={.spec.clusterIP}')
  while [ -e asking ]; do
    if resolves test-service-2.e2e.svc.cluster.local 10.96.7.7 "$address"; then echo ok; else echo lost; fi
    sleep 0.1
  done
}

none_was_lost() {
  rm asking
  note "$(grep -c lost asked || true) of $(wc -l <asked) lost"
  grep -q ok asked
  fails grep lost asked
}

nodes_have_mirrors() {
  local pod
  for pod in $(kubectl -n bcsdns get pods -l app.kubernetes.io/component=learner -o name); do
    status_of bcsdns "$pod" | jq -en 'input | .role == "mirror" and .parent.depth == 1 and .customMessages == 1' || return
  done
  [ -n "${pod:-}" ]
}

replace_the_key() {
  local before key=(kubectl -n bcsdns get secret bcsdns-peers -o 'jsonpath={.data.tls\.key}')
  before=$("${key[@]}")
  kubectl config set-context --current --namespace bcsdns
  documented operations "patch secret"
  within 90 group_is_whole bcsdns
  [ "$("${key[@]}")" != "$before" ]
  # The leader looks at the mirrors' Secret once a minute, and a kubelet takes up to 90 s to show it.
  within 180 nodes_have_mirrors
}

step "the cluster gets a StorageClass" add_storage_class
step "the last release starts" install_the_release
step "it takes a custom domain" add_a_domain
touch asking
keep_asking >asked &
step "today's manifests replace each pod, on the same volumes" upgrade
check "each pod has the custom domain" each_pod_resolves bcsdns db.c1.bcscustom.com 192.0.2.1
check "the nodes' pods are mirrors, and have it too" within 60 nodes_have_mirrors
check "the group gets a key that no node has had" replace_the_key
check "the Service answered throughout" none_was_lost
