# What the probes on the nodes saw.
# shellcheck shell=bash

# probe_log NODE: the lines of probe.c. They are read from the node's disk, which needs no API server.
probe_log() {
  cat "$LAB/$1"/log/pods/e2e_probe-*/probe/*.log | cut -d ' ' -f 4-
}

probes_are_answered() {
  for node in $NODES; do
    probe_log "$node" | tail -n 40 | grep -c ' ok ' | grep -x 40 || return
  done
}

# has_probed NODE TIME
has_probed() {
  probe_log "$1" | awk -v time="$2" '$1 > time {found = 1} END {exit !found}'
}

# no_query_is_lost SINCE [NODES]: from that time until now, each node's probe kept asking and got every answer.
# A port that was used shortly before still leads to the same pod, so a loss says whether its port was.
no_query_is_lost() {
  local until node result=0
  until=$(now_ms)
  for node in ${2:-$NODES}; do
    # By then the last query has its reply, or has been given up.
    within 60 has_probed "$node" $((until + 5500)) || return
    probe_log "$node" | sort -n | awk -v node="$node" -v since="$1" -v until="$until" -v notes="$LAB/notes" '
      {is_reused = $1 - used[$4] < 120000; used[$4] = $1}
      $1 < since || $1 > until {next}
      {sent++}
      $2 == "ok" {if ($3 > slowest) slowest = $3; next}
      {
        lost++
        print node, "lost a query at", strftime("%T", $1 / 1000), "from a", is_reused ? "reused" : "new", "port:", $0
      }
      END {
        printf " [%s: %d of %d lost, slowest %d ms]", node, lost, sent, slowest >>notes
        # It means to send 20 a second.
        few = sent <= (until - since) / 100
        if (few) print node, "sent too few queries"
        exit (lost > 0 || few)
      }' || result=1
  done
  return "$result"
}

# Drops one query of each node's probe, which the check above must then find.
probes_notice_a_lost_query() {
  local since node tables=iptables
  [[ $FAMILIES == 4* ]] || tables=ip6tables
  since=$(now_ms)
  for node in $NODES; do
    on "$node" "$tables" -t raw -A PREROUTING -d "$(primary 10.96.0.10)" -p udp -m limit --limit 1/day --limit-burst 1 -j DROP
  done
  for node in $NODES; do within 30 has_probed "$node" $(($(now_ms) + 500)); done
  fails no_query_is_lost "$since"
  prints 3 grep -c ': 1 of' <(tr '[' '\n' <"$LAB/notes")
}
