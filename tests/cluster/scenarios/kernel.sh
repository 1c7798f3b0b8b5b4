# The group has taken over kube-dns, and each node gets a mirror and the kernel responder, by the manual's commands.
# shellcheck shell=bash

SERVICE=test-service-2.e2e.svc.cluster.local ADDRESS=$(primary 10.96.7.7)

# tracked ADDRESS: how many of that client's queries the first node's connection tracking has seen.
tracked() {
  on n1 conntrack -L -p udp --orig-src "$1" --orig-dst "$(primary 10.96.0.10)" 2>/dev/null | wc -l
}

# leaves_entries COUNT DIG_ARGUMENT...: twenty queries of the client get the Service's address.
leaves_entries() {
  local client
  client=$(pod_field e2e client .status.podIP) &&
    { on n1 conntrack -D --orig-src "$client" &>/dev/null || true; } &&
    prints 20 grep -cx "$ADDRESS" <(in_client bash -c "for _ in {1..20}; do dig +short +tries=1 ${*:2} $SERVICE $(type_of "$ADDRESS"); done") &&
    prints "$1" tracked "$client"
}

kernel_answers_are_not_tracked() {
  within 20 leaves_entries 0
  # The responder leaves a query with a client's subnet to the Service.
  within 20 leaves_entries 20 +subnet=192.0.2.0/24
}

restart_the_agents() {
  kubectl -n kube-system rollout restart daemonset bcsdns-kernel
  kubectl -n kube-system rollout status daemonset bcsdns-kernel --timeout=120s
  within 30 leaves_entries 0
}

kill_an_agent() {
  local id
  id=$(pod_field kube-system "$(pod_on kernel n1)" '.status.containerStatuses[0].containerID')
  on n1 ctr -n k8s.io tasks kill --signal KILL "${id#*://}"
  within 60 prints 1 pod_field kube-system "$(pod_on kernel n1)" '.status.containerStatuses[0].restartCount'
  within 30 leaves_entries 0
}

# With all that a node's pod is given, in a folder that makes bcsdns take the pod's key for a member's.
credentials_change_nothing() {
  local request file voter
  for request in "get secret/bcsdns-peers" "update secret/bcsdns-mirrors" "create configmaps" "update configmaps" \
    "create services" "update endpointslices" "create pods"; do
    fails kubectl -n kube-system auth can-i --as system:serviceaccount:kube-system:bcsdns-node "${request% *}" "${request#* }"
  done
  prints bcsdns-mirrors pod_field kube-system "$(pod_on node n1)" '.spec.volumes[*].secret.secretName'
  mkdir taken
  for file in ca.crt mirrors.crt tls.crt tls.key; do
    kubectl -n kube-system get secret bcsdns-mirrors -o "jsonpath={.data.${file/./\\.}}" | base64 -d >>"taken/${file/mirrors/ca}"
  done
  voter=$(pod_field kube-system bcsdns-0 .status.podIP)
  on n1 timeout 60 bcsdns serve --node-id joiner --data-dir "$PWD/joiner" --peer-tls-dir "$PWD/taken" \
    --peer-listen "$(with_port "$(primary 172.30.0.11)" 7400)" --join "$(with_port "$voter" 7400)" \
    --http 127.0.0.1:9999 &>joiner.log &
  within 20 grep "a mirror's certificate is only for following" joiner.log
  prints 3 jq '.members | length' <(status_of kube-system bcsdns-0)
  is_refused "is a mirror" kubectl -n kube-system exec "$(pod_on node n1)" -- bcsdns domain add db.c1.bcscustom.com 192.0.2.1
}

step "bcsdns takes over" take_over
since=$(now_ms)
step "each node gets a mirror" documented mirrors nodeLocal.enabled=true
step "each node gets the responder" documented kernel kernel.enabled=true
check "the mirrors find the voters, and spare the leader" within 60 all_follow node
check "so do the responders' pods" within 60 all_follow kernel
check "the look-ups pass" look_ups_pass
check "an answer from the kernel leaves no conntrack entry" kernel_answers_are_not_tracked
check "the agents are restarted" restart_the_agents
check "an agent is killed" kill_an_agent
check "no query was lost" no_query_is_lost "$since"
check "a node's credentials cannot change a name" credentials_change_nothing
