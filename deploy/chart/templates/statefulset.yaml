{{- $setup := include "bcsdns.setup" . | fromJson -}}
{{- $voters := merge (include "bcsdns.selector" . | fromYaml) (dict "app.kubernetes.io/component" "voter") | toJson -}}
apiVersion: apps/v1
kind: StatefulSet
{{ include "bcsdns.metadata" (list . "") }}
spec:
  replicas: {{ int .Values.replicaCount }}
  serviceName: {{ include "bcsdns.name" . | quote }}
  # A pod with an empty volume is not ready until the others have started.
  podManagementPolicy: Parallel
  # Gives Services time to take a new pod in before the next one stops. Older controllers ignore it here.
  minReadySeconds: 5
  selector:
    matchLabels: {{ $voters }}
  template:
    {{- include "bcsdns.pod" (list . $setup "voter") | nindent 4 }}
      {{- with $setup.tolerations }}
      tolerations: {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml . | nindent 6 }}
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey (.Values.affinity | default dict) "podAntiAffinity") }}
        # Preferred, so that it also starts on fewer than three machines.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {{ $voters }}}
          - weight: 50
            podAffinityTerm:
              topologyKey: topology.kubernetes.io/zone
              labelSelector: {matchLabels: {{ $voters }}}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .Values.persistence.storageClass }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: {storage: {{ quote .Values.persistence.size }}}
  {{- end }}
{{- if and .Values.podDisruptionBudget.enabled (not $setup.budget) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "bcsdns.metadata" (list . "") }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{ $voters }}
{{- end }}
