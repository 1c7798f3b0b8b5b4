{{/* The parts that voters, mirrors and the test's pod share. Each takes the root and the setup, and then its own. */}}

{{- define "bcsdns.image" -}}
image: {{ print .Values.image.repository ":" (include "bcsdns.text" (.Values.image.tag | default .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}

{{/* The fields of a pod's spec, which end in its volumes but `data`. */}}
{{- define "bcsdns.podSpec" -}}
{{- $ := first . -}}
{{- $setup := last . -}}
# The release's Service would set variables that look like flags.
enableServiceLinks: false
{{- with $.Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 0 }}
{{- end }}
nodeSelector: {{- toYaml $.Values.nodeSelector | nindent 2 }}
securityContext: {{- toYaml $.Values.podSecurityContext | nindent 2 }}
{{- with $setup.coredns.hostAliases }}
hostAliases: {{- toYaml . | nindent 0 }}
{{- end }}
volumes:
{{- $own := list (dict "name" "corefile" "configMap" (dict "name" (print (include "bcsdns.name" $) "-corefile"))) }}
{{ concat ($setup.coredns.volumes | default $own) ($.Values.extraVolumes | default list) | toYaml }}
{{- end }}

{{/* A container that runs the Corefile, which ends in its mounts. Its own part is the flags. */}}
{{- define "bcsdns.server" -}}
{{- $ := first . -}}
{{- $setup := index . 1 -}}
{{- $env := list -}}
{{- range $setup.coredns.env -}}
  {{- /* One that reads a container's resources names CoreDNS's, and is for the Go runtime. */ -}}
  {{- if not (dig "valueFrom" "resourceFieldRef" "" .) }}{{ $env = append $env . }}{{ end -}}
{{- end -}}
{{- $env = concat $env ($.Values.env | default list) -}}
{{- $last := dict -}}
{{- range $env }}{{ $_ := set $last .name . }}{{ end -}}
{{- $last = omit $last "POD_IP" "POD_NAME" "NODE_NAME" -}}
{{ include "bcsdns.image" $ }}
args: [serve]
{{- with $setup.coredns.workingDir }}
workingDir: {{ quote . }}
{{- end }}
{{- with $setup.coredns.envFrom }}
envFrom: {{- toYaml . | nindent 0 }}
{{- end }}
env:
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
- {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
{{- /* Each name once, and in their order, as one may refer to an earlier one. */}}
{{- range $env }}
{{- with get $last .name }}
- {{ toJson . }}
{{- $_ := unset $last .name }}
{{- end }}
{{- end }}
{{- range $flag, $value := last . }}
- {name: BCSDNS_{{ upper $flag | replace "-" "_" }}, value: {{ include "bcsdns.text" $value | quote }}}
{{- end }}
resources: {{- toYaml $.Values.resources | nindent 2 }}
volumeMounts:
- {name: data, mountPath: /data}
{{- $own := list (dict "name" "corefile" "mountPath" "/etc/bcsdns" "readOnly" true) }}
{{ concat ($setup.coredns.volumeMounts | default $own) ($.Values.extraVolumeMounts | default list) | toYaml }}
{{- end }}

{{/* The pod template of a server. Its own part is `voter`, or for a mirror `node` or `kernel`. */}}
{{- define "bcsdns.pod" -}}
{{- $ := first . -}}
{{- $setup := index . 1 -}}
{{- $isVoter := eq (last .) "voter" -}}
{{- $name := include "bcsdns.name" $ -}}
{{- $flags := merge (dict "node-id" "$(POD_NAME)") $setup.flags -}}
{{- $labels := $setup.labels -}}
{{- /* An upgrade with --reuse-values has none of the values that are new. */ -}}
{{- $trustsSiblings := dig "trustSiblings" true $.Values.nodeLocal -}}
{{- /* A pod on the machine's network takes a port only if there are no other mirrors to follow. */ -}}
{{- if or (ne (last .) "kernel") (and $trustsSiblings (not $.Values.nodeLocal.enabled)) }}{{ $_ := set $flags "peer-listen" "[$(POD_IP)]:7400" }}{{ end -}}
{{- if eq (last .) "node" }}{{ $labels = merge (dict "app.kubernetes.io/component" "learner") $labels }}{{ end -}}
{{- if not $isVoter -}}
  {{- $_ := mergeOverwrite $flags (dict "node-id" (print (last .) "-$(NODE_NAME)") "mirror-group" "true" "watch-clusters" "false") -}}
  {{- if $trustsSiblings }}{{ $_ := set $flags "mirror-siblings" "true" }}{{ end -}}
{{- end -}}
{{- $hasClaim := and $isVoter $.Values.persistence.enabled -}}
{{- $annotations := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $setup.httpPort) -}}
{{- if not $setup.coredns }}{{ $_ := set $annotations "checksum/config" (sha256sum $setup.corefile) }}{{ end -}}
{{- if and $isVoter (not $hasClaim) }}{{ $_ := set $annotations "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "data" }}{{ end -}}
metadata:
  labels: {{- toYaml $labels | nindent 4 }}
  annotations: {{- merge (dict) ($.Values.podAnnotations | default dict) $annotations | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ $isVoter | ternary $name (print $name "-node") | quote }}
  # The node's resolver is the upstream. The cluster's would be this server.
  dnsPolicy: {{ eq (toString $setup.coredns.dnsPolicy) "None" | ternary "None" "Default" }}
  {{- with $setup.coredns.dnsConfig }}
  dnsConfig: {{- toYaml . | nindent 4 }}
  {{- end }}
  terminationGracePeriodSeconds: {{ int $setup.grace }}
  {{- with $.Values.priorityClassName | default ($.Values.kubeDns.takeOver | ternary "system-cluster-critical" "") }}
  priorityClassName: {{ quote . }}
  {{- end }}
  containers:
  - name: bcsdns
    {{- include "bcsdns.server" (list $ $setup $flags) | nindent 4 }}
    - {name: peers, mountPath: /tls, readOnly: true}
    {{- if $.Values.apiTokenSecret }}
    - {name: token, mountPath: /token, readOnly: true}
    {{- end }}
    ports: {{- toYaml $setup.ports | nindent 4 }}
    # A stopping pod must fail this well within its lameduck, as only then does kube-proxy move its UDP flows.
    readinessProbe:
      httpGet: {path: /ready, port: {{ $setup.httpPort }}}
      periodSeconds: 1
      failureThreshold: 2
      timeoutSeconds: 2
    livenessProbe:
      httpGet: {path: /health, port: {{ $setup.httpPort }}}
      initialDelaySeconds: 60
      timeoutSeconds: 5
      failureThreshold: 6
  {{- include "bcsdns.podSpec" (list $ $setup) | nindent 2 }}
  - {name: peers, secret: {secretName: {{ $name }}-{{ $isVoter | ternary "peers" "mirrors" }}}}
  {{- with $.Values.apiTokenSecret }}
  - {name: token, secret: {secretName: {{ quote . }}, items: [{key: token, path: token}]}}
  {{- end }}
  {{- if not $hasClaim }}
  - {name: data, emptyDir: {}}
  {{- end }}
{{- end }}
