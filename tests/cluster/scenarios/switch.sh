# A stock cluster goes from CoreDNS to bcsdns and back, by the commands of docs/migrating.md.
# shellcheck shell=bash

# What an uninstall must leave as it is.
others_objects() {
  kubectl get -n kube-system service/kube-dns configmap/coredns crd/bcs{services,endpoints}.bkbcs.tencent.com -o json &&
    kubectl get bcsservices,bcsendpoints -A -o json
}

go_back() {
  documented migrating --replicas=2
  within 60 has_no_pods kube-system bcsdns-
  within 30 kube_dns_has coredns
}

leaves_only_others_objects() {
  prints "$1" others_objects
  prints "" kubectl get all,configmaps,secrets,roles,clusterroles,clusterrolebindings -A -l app.kubernetes.io/name=bcsdns -o name
}

step "the probe of each node notices one dropped query" probes_notice_a_lost_query
check "the cluster's Corefile passes the check" documented migrating "bcsdns check"

since=$(now_ms)
step "a trial installation gives CoreDNS's answers" documented migrating "helm test"
step "one command installs, and is ready within 90 s" at_most 90 documented migrating kubeDns.takeOver=true
step "CoreDNS stops, and only bcsdns is behind kube-dns" stop_coredns
step "the pods are one group" within 60 group_is_whole kube-system
check "the look-ups pass" look_ups_pass
check "each address family is served" each_family_is_served
check "no query was lost on the way in" no_query_is_lost "$since"

since=$(now_ms)
step "the definitions take a user's objects" add_bcs_objects
before=$(others_objects)
step "the way back leaves only CoreDNS behind kube-dns" go_back
check "no query was lost on the way back" no_query_is_lost "$since"
check "the Service, the definitions and the user's objects are as they were" leaves_only_others_objects "$before"
