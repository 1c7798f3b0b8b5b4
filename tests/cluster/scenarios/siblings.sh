# The responder's pods are the only mirrors. Their group stops, and one of them lists for all.
# shellcheck shell=bash

named_siblings() {
  kubectl -n kube-system get secret bcsdns-mirrors -o json |
    jq -r '[.data | to_entries[] | select(.key | startswith("siblings.")).value | @base64d | splits("\n")] | unique | length'
}

all_are_current_without_a_leader() {
  for node in $NODES; do
    status_of kube-system "$(pod_on kernel "$node")" | jq -en 'input | .stale == null and .leader == null and .kernel.state == "answering"' || return
  done
}

one_lists() {
  kubectl -n kube-system scale statefulset bcsdns --replicas=0
  within 60 has_no_pods kube-system 'bcsdns-[0-9]'
  within 30 prints kernel-n1 parent_on n3
  within 30 all_are_current_without_a_leader
  for node in n2 n3; do fails grep 'source alone' <(kubectl -n kube-system logs "$(pod_on kernel "$node")"); done
}

parent_on() {
  status_of kube-system "$(pod_on kernel "$1")" | jq -r .parent.node
}

all_return() {
  kubectl -n kube-system scale statefulset bcsdns --replicas=3
  within 90 group_is_whole kube-system
  within 120 all_follow kernel
}

step "bcsdns takes over" take_over
step "each node gets the responder" documented kernel kernel.enabled=true
step "the voters name each of its pods" within 60 prints 3 named_siblings
check "without the group, the first lists and the others follow it" one_lists
check "all follow the group again" all_return
