{{- /* Makes no object. It stops a release that could not start, or that would leave the cluster without DNS. */ -}}
{{- $setup := include "bcsdns.setup" . | fromJson -}}
{{- $name := include "bcsdns.name" . -}}
{{- $namespace := .Release.Namespace -}}
{{- $kubeDns := .Values.kubeDns -}}
{{- $installed := lookup "apps/v1" "StatefulSet" $namespace $name -}}

{{- if and $kubeDns.useCorefile .Values.corefile -}}
  {{- fail "kubeDns.useCorefile and corefile each give a Corefile; set only one" -}}
{{- end -}}

{{- if not (regexMatch "^[a-z]" $name) -}}
  {{- fail (printf "the Service's name, %s, must begin with a letter; set fullnameOverride" $name) -}}
{{- end -}}

{{- range $flag, $_ := $setup.flags -}}
  {{- range $.Values.env -}}
    {{- if eq .name (print "BCSDNS_" (upper $flag | replace "-" "_")) -}}
      {{- fail (printf "env has %s, which the chart sets itself; set flags.%s" .name $flag) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- /* The probes speak HTTP, so they would pass with nothing on the port. A variable or an import may name it. */ -}}
{{- if and .Values.corefile (not (regexMatch "\\{[$%]" .Values.corefile)) -}}
  {{- $headings := regexReplaceAll "#.*" .Values.corefile "" -}}
  {{- range until 8 }}{{ $headings = regexReplaceAll "\\{[^{}]*\\}" $headings " " }}{{ end -}}
  {{- if not (regexMatch (printf "(^|[\\s,])(dns://)?([^\\s,:(]+|[^\\s,]*:%d)([\\s,]|$)" (int $setup.dnsPort)) $headings) -}}
    {{- fail (printf "corefile has no server block on port %d, to which the Service sends its queries" (int $setup.dnsPort)) -}}
  {{- end -}}
{{- end -}}

{{- if and (or $kubeDns.takeOver $setup.coredns) (lookup "v1" "Namespace" "" "kube-system") -}}
  {{- $service := lookup "v1" "Service" $namespace $kubeDns.service -}}
  {{- if not $service -}}
    {{- fail (printf "there is no Service %s in the namespace %s; install into CoreDNS's namespace, mostly with -n kube-system, or set kubeDns.service" $kubeDns.service $namespace) -}}
  {{- end -}}
  {{- if and $kubeDns.deployment (not .Release.IsUpgrade) (not (include "bcsdns.coredns.deployment" . | fromJson)) -}}
    {{- fail (printf "there is no Deployment %s in the namespace %s; correct kubeDns.deployment" $kubeDns.deployment $namespace) -}}
  {{- end -}}
  {{- if and $setup.coredns (not $setup.corefile) -}}
    {{- $holder := $setup.coredns.configMap | default "that CoreDNS mounts" -}}
    {{- fail (printf "cannot find %s in a ConfigMap %s in the namespace %s; set kubeDns.configMap or kubeDns.deployment, or give a corefile" $setup.coredns.conf $holder $namespace) -}}
  {{- end -}}
  {{- if $kubeDns.takeOver -}}
    {{- if not $service.spec.selector -}}
      {{- fail (printf "the Service %s has no selector, so no label puts pods behind it" $kubeDns.service) -}}
    {{- end -}}
    {{- range $key, $value := $service.spec.selector -}}
      {{- if ne (get $setup.labels $key) $value -}}
        {{- fail (printf "the Service %s selects %s=%s, and these pods need that label for themselves; take it out of the Service's selector" $kubeDns.service $key $value) -}}
      {{- end -}}
    {{- end -}}
    {{- range $service.spec.ports -}}
      {{- if and (eq (int .port) 53) (not (kindIs "string" .targetPort)) (ne (int .targetPort) (int $setup.dnsPort)) -}}
        {{- fail (printf "the Service %s sends %s queries to port %v, and these pods listen on %v; leave corefile out to run CoreDNS's own" $kubeDns.service .protocol .targetPort $setup.dnsPort) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- /* An upgrade without --reuse-values turns takeOver off unasked. */ -}}
{{- with $service := lookup "v1" "Service" $namespace $name | dig "metadata" "annotations" "bcsdns/takes-over" "" -}}
  {{- if or (not $kubeDns.takeOver) (eq (int $.Values.replicaCount) 0) -}}
    {{- $others := false -}}
    {{- range $slice := (lookup "discovery.k8s.io/v1" "EndpointSlice" $namespace "").items -}}
      {{- if eq (dig "metadata" "labels" "kubernetes.io/service-name" "" $slice) $service -}}
        {{- range $slice.endpoints -}}
          {{- $isOurs := regexMatch (printf "^%s-(\\d+|node-\\w+)$" $name) (dig "targetRef" "name" "" .) -}}
          {{- $others = or $others (and (dig "conditions" "ready" true .) (not $isOurs)) -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
    {{- if and (not $others) $kubeDns.takeOver -}}
      {{- fail (printf "only this release answers for the Service %s, and replicaCount would be 0; first scale CoreDNS up" $service) -}}
    {{- else if not $others -}}
      {{- fail (printf "only this release answers for the Service %s, and kubeDns.takeOver would be turned off; keep it with --reset-then-reuse-values, or first scale CoreDNS up" $service) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- /* Helm 3 tells ports apart by their number alone, so it would change the UDP port and leave or drop the TCP one. */ -}}
{{- if and $installed .Release.IsUpgrade (semverCompare "<4.0.0-0" .Capabilities.HelmVersion.Version) -}}
  {{- $ports := (first $installed.spec.template.spec.containers).ports -}}
  {{- range $index, $wanted := slice $setup.ports 0 2 -}}
    {{- $port := index $ports $index -}}
    {{- if ne (print $port.name (int $port.containerPort)) (print $wanted.name (int $wanted.containerPort)) -}}
      {{- fail (printf "the DNS port %s would change, which Helm 3 cannot do; use Helm 4, or uninstall and install" $port.name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if and $installed .Release.IsUpgrade (ne (empty $installed.spec.volumeClaimTemplates) (not .Values.persistence.enabled)) -}}
  {{- fail (printf "persistence.enabled would change, and Kubernetes cannot change a StatefulSet's volumes; keep it with --reset-then-reuse-values, or, to turn it on, follow \"Adding volumes\" in docs/operations.md, which begins with: kubectl -n %s delete statefulset %s --cascade=orphan" $namespace $name) -}}
{{- end -}}
