{{- if dig "kernel" "enabled" false .Values.AsMap -}}
{{- $kernel := .Values.kernel -}}
{{- $service := .Values.kubeDns.takeOver | ternary .Values.kubeDns.service (include "bcsdns.name" .) -}}
{{- $found := lookup "v1" "Service" .Release.Namespace $service | dig "spec" "clusterIPs" list -}}
{{- $given := .Values.kubeDns.takeOver | ternary "" .Values.service.clusterIP -}}
{{- $addresses := $kernel.addresses | default $found | default $given -}}
{{- if not $addresses -}}
  {{- fail (printf "kernel.enabled needs the address of the Service %s, which cannot be read yet; set kernel.addresses, or turn it on with an upgrade" $service) -}}
{{- end -}}
{{- $port := int ($kernel.httpPort | default 9154) -}}

{{- /* No Service may select these pods, so they have another name, and none of CoreDNS's labels. */ -}}
{{- $selector := dict "app.kubernetes.io/name" "bcsdns-kernel" "app.kubernetes.io/instance" .Release.Name -}}
{{- $setup := include "bcsdns.setup" . | fromJson -}}
{{- $_ := set $setup "labels" (merge (dict) $selector (.Values.customLabels | default dict)) -}}
{{- $_ := set $setup "httpPort" $port -}}
{{- $_ := set $setup "ports" (list (dict "name" "metrics" "containerPort" $port "protocol" "TCP")) -}}
{{- $interfaces := $kernel.interfaces | default "veth*,cali*,lxc*,eni*,gke*,azv*" -}}
{{- $_ := mergeOverwrite $setup.flags (dict "kernel-only" true "kernel-address" $addresses "kernel-interface" $interfaces "http" (print ":" $port) "lameduck" "0s") -}}

{{- /* Kubernetes gives added capabilities only to root. */ -}}
{{- $values := deepCopy .Values.AsMap -}}
{{- $_ := set $values "podSecurityContext" (dict "runAsUser" 0 "seccompProfile" (dict "type" "RuntimeDefault")) -}}
{{- $_ := set $values "securityContext" (dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL") "add" (list "BPF" "NET_ADMIN"))) -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "bcsdns.metadata" (list . "-kernel") }}
spec:
  # While a pod is down, its machine's queries go to the Service.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 5}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    {{- include "bcsdns.pod" (list (dict "Values" $values "Chart" .Chart "Release" .Release) $setup "kernel") | nindent 4 }}
      hostNetwork: true
      tolerations: [operator: Exists]
{{- end }}
