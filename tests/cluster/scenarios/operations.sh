# A release's life by the commands of docs/operations.md: install, upgrade, volumes, backup and recovery.
# shellcheck shell=bash

# run TEXT: the manual's commands with this text, after which the group is whole.
run() {
  documented operations "$1"
  within 90 group_is_whole bcsdns
}

upgrade() {
  helm upgrade bcsdns deploy/chart -n bcsdns --reset-then-reuse-values "$@"
}

add_a_domain() {
  kubectl exec bcsdns-0 -- bcsdns domain add db.c1.bcscustom.com 192.0.2.1
  each_pod_resolves bcsdns db.c1.bcscustom.com 192.0.2.1
}

roll_back() {
  helm rollback bcsdns -n bcsdns --wait --timeout 3m
  within 60 group_is_whole bcsdns
}

step "Helm installs" run "--create-namespace"
kubectl config set-context --current --namespace bcsdns >/dev/null
check "Helm upgrades" run "image.tag=0.1.0 --wait"
step "the cluster gets a StorageClass" add_storage_class
step "the release gets volumes" run "--cascade=orphan"
step "it then takes a custom domain" add_a_domain
printf '.:53 {\n    forwart . /etc/resolv.conf\n}\n' >Corefile
check "a bad Corefile stops the update at the first pod, though its volume has a good one" \
  stops_at_the_first_pod bcsdns upgrade --set-file corefile=Corefile
step "a rollback mends it" roll_back
step "mirrors join" upgrade --set nodeLocal.enabled=true --wait
step "the recovery founds the group again from a backup" run "snapshot restore"
check "each pod has the custom domain" each_pod_resolves bcsdns db.c1.bcscustom.com 192.0.2.1
check "the mirrors are ready again" kubectl rollout status daemonset bcsdns-node --timeout=120s
