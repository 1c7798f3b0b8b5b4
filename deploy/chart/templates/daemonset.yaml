{{- if .Values.nodeLocal.enabled -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "bcsdns.metadata" (list . "-node") }}
spec:
  # Each new pod takes a snapshot from a voter.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 5}
  # Kubernetes cannot change a selector, so it keeps the word of the releases that ran learners here.
  selector:
    matchLabels:
      {{- include "bcsdns.selector" . | nindent 6 }}
      app.kubernetes.io/component: learner
  template:
    {{- include "bcsdns.pod" (list . (include "bcsdns.setup" . | fromJson) "node") | nindent 4 }}
      tolerations: [operator: Exists]
{{- end }}
