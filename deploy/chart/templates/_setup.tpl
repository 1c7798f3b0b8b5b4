{{/*
What follows from the values and the cluster, as JSON:
  coredns     CoreDNS's pod, if its Corefile is used
  corefile    the Corefile's text, as far as it is known
  dnsPort, httpPort, ports, tolerations, grace
  labels      a voter's labels
  flags       the flags of `serve`
  listsPods   whether the pods need the right to
  budget      another disruption budget that selects the pods
*/}}
{{- define "bcsdns.setup" -}}
{{- $kubeDns := .Values.kubeDns -}}
{{- $usesTheirs := or $kubeDns.useCorefile (and $kubeDns.takeOver (not .Values.corefile)) -}}
{{- $setup := dict "coredns" dict "corefile" (.Values.corefile | default (.Files.Get "files/Corefile")) -}}
{{- $service := dict -}}
{{- $tolerations := list -}}
{{- if or $usesTheirs $kubeDns.takeOver -}}
  {{- $service = lookup "v1" "Service" .Release.Namespace $kubeDns.service -}}
  {{- $pod := include "bcsdns.coredns.pod" . | fromJson -}}
  {{- $tolerations = concat (list (dict "key" "CriticalAddonsOnly" "operator" "Exists") (dict "key" "node-role.kubernetes.io/control-plane" "effect" "NoSchedule")) ($pod.tolerations | default list) -}}
  {{- if $usesTheirs -}}
    {{- $_ := set $setup "coredns" (include "bcsdns.coredns.withCorefile" (list . $pod) | fromJson) -}}
    {{- $_ := set $setup "corefile" ($setup.coredns.text | default "") -}}
  {{- end -}}
{{- end -}}
{{- $_ := set $setup "tolerations" (concat $tolerations (.Values.tolerations | default list) | uniq) -}}
{{- $directives := regexReplaceAll "#.*" $setup.corefile "" -}}

{{- /* The probes use the port of the metrics, which a flag opens whatever the Corefile says. */ -}}
{{- $_ := set $setup "httpPort" (regexFind "\\bprometheus[ \\t]+\\S*:\\d+" $directives | regexFind "\\d+$" | default 9153 | int) -}}
{{- $_ := merge $setup (include "bcsdns.ports" (list $setup $service) | fromJson) -}}

{{- $labels := include "bcsdns.selector" . | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/component" "voter" -}}
{{- if $kubeDns.takeOver }}{{ $_ := merge $labels (dig "spec" "selector" (dict "k8s-app" "kube-dns") $service) }}{{ end -}}
{{- $_ := set $setup "labels" (merge $labels (.Values.podLabels | default dict) (.Values.customLabels | default dict)) -}}
{{- if $kubeDns.takeOver -}}
  {{- range (lookup "policy/v1" "PodDisruptionBudget" .Release.Namespace "").items -}}
    {{- if and (ne .metadata.name (include "bcsdns.name" $)) (include "bcsdns.selects" (list .spec.selector $labels)) -}}
      {{- $_ := set $setup "budget" .metadata.name -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- $flags := dict "conf" ($setup.coredns.conf | default "/etc/bcsdns/Corefile") "http" (print ":" $setup.httpPort) "data-dir" "/data/raft" -}}
{{- $_ := merge $flags (dict "in-cluster" true "zone-configmaps" true "statefulset" (include "bcsdns.name" .) "peer-tls-dir" "/tls") -}}
{{- /* Without a CPU limit there would be one for each of the machine's cores. */ -}}
{{- $_ := set $flags "workers" 2 -}}
{{- if ne (int $setup.dnsPort) 53 }}{{ $_ := set $flags "default-port" $setup.dnsPort }}{{ end -}}
{{- if not .Values.persistence.enabled }}{{ $_ := set $flags "scratch" true }}{{ end -}}
{{- if .Values.pods.enabled }}{{ $_ := set $flags "watch-pods" true }}{{ end -}}
{{- /* An upgrade with --reuse-values has none of the values that are new. */ -}}
{{- with .Values.isolation -}}
  {{- if .enabled }}{{ $_ := set $flags "isolation" (.audit | default false | ternary "audit" "enforce") }}{{ end -}}
  {{- with include "bcsdns.text" (.trustedClients | default "") }}{{ $_ := set $flags "trusted-clients" . }}{{ end -}}
{{- end -}}
{{- if .Values.clusters.enabled }}{{ $_ := set $flags "watch-clusters" true }}{{ end -}}
{{- if .Values.apiTokenSecret }}{{ $_ := set $flags "api-token-file" "/token/token" }}{{ end -}}
{{- /* A pod that stopped at once would lose the queries that Services still send to it. */ -}}
{{- $lameduck := regexFind "\\blameduck[ \\t]+[\\w.]+" $directives | include "bcsdns.seconds" | int -}}
{{- if lt $lameduck 5 }}{{ $_ := set $flags "lameduck" "5s" }}{{ end -}}
{{- range $flag, $value := .Values.flags }}{{ $_ := set $flags $flag $value }}{{ end -}}
{{- with $flags.lameduck }}{{ $lameduck = include "bcsdns.seconds" . | int }}{{ end -}}
{{- $_ := set $setup "flags" $flags -}}
{{- $_ := set $setup "grace" (max .Values.terminationGracePeriodSeconds (add $lameduck 25)) -}}

{{- /* CoreDNS has that right too, and an import or a later edit of its Corefile may count on it. */ -}}
{{- $listsPods := or $usesTheirs (regexMatch "\\bpods[ \\t]+\"?verified|\\b(autopath|isolation)\\b" $directives) (eq (toString $flags.pods) "verified") -}}
{{- range list "watch-pods" "isolation" "autopath" "pod-index-env" "pod-index-label" }}{{ $listsPods = or $listsPods (get $flags .) }}{{ end -}}
{{- $_ := set $setup "listsPods" (not (empty $listsPods)) -}}
{{- toJson $setup -}}
{{- end }}

{{/* The whole seconds of a duration such as 1m30s. */}}
{{- define "bcsdns.seconds" -}}
{{- $sum := 0 -}}
{{- range regexFindAll "\\d[\\d.]*[a-z]+" . -1 -}}
  {{- $sum = add $sum (mul (regexFind "\\d+" . | atoi) (get (dict "s" 1 "m" 60 "h" 3600) (regexFind "[a-z]+" .) | default 0)) -}}
{{- end -}}
{{- $sum -}}
{{- end }}

{{/*
Takes the setup so far and CoreDNS's Service. Returns `dnsPort` and the container's `ports`, which have
the names that the Service targets.
*/}}
{{- define "bcsdns.ports" -}}
{{- $setup := first . -}}
{{- $theirs := $setup.coredns.ports | default list -}}
{{- $udp := dict "name" "dns" "containerPort" 53 "protocol" "UDP" -}}
{{- $tcp := dict "name" "dns-tcp" "protocol" "TCP" -}}
{{- $metrics := dict "name" "metrics" "containerPort" $setup.httpPort "protocol" "TCP" -}}
{{- range $port := dig "spec" "ports" list (last .) -}}
  {{- $own := get (dict "53/UDP" $udp "53/TCP" $tcp (print $setup.httpPort "/TCP") $metrics) (print $port.port "/" $port.protocol) -}}
  {{- if and $own (kindIs "string" $port.targetPort) -}}
    {{- $_ := set $own "name" $port.targetPort -}}
    {{- range $theirs }}{{ if and (eq $port.protocol "UDP") (eq (toString .name) $own.name) }}{{ $_ := set $udp "containerPort" .containerPort }}{{ end }}{{ end -}}
  {{- else if and $own $setup.coredns (eq $port.protocol "UDP") -}}
    {{- $_ := set $udp "containerPort" $port.targetPort -}}
  {{- end -}}
{{- end -}}
{{- $_ := set $tcp "containerPort" $udp.containerPort -}}
{{- $ports := list $udp $tcp $metrics (dict "name" "peers" "containerPort" 7400 "protocol" "TCP") -}}
{{- range $other := $theirs -}}
  {{- $isNew := true -}}
  {{- range $ports -}}
    {{- if or (eq (toString .name) (toString $other.name)) (eq (print .containerPort .protocol) (print $other.containerPort $other.protocol)) }}{{ $isNew = false }}{{ end -}}
  {{- end -}}
  {{- if $isNew }}{{ $ports = append $ports (pick $other "name" "containerPort" "protocol") }}{{ end -}}
{{- end -}}
{{- dict "dnsPort" $udp.containerPort "ports" $ports | toJson -}}
{{- end }}
