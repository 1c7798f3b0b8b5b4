# The pods fill these. They have no data here, so an upgrade leaves theirs alone.
# Which pods vote, so that one with an empty volume does not found a second group.
apiVersion: v1
kind: ConfigMap
{{ include "bcsdns.metadata" (list . "-group") }}
{{- if .Values.peers.createSecret }}
---
# The certificates of the peers.
apiVersion: v1
kind: Secret
{{ include "bcsdns.metadata" (list . "-peers") }}
{{- end }}
{{- if or .Values.peers.createSecret .Values.nodeLocal.enabled (dig "kernel" "enabled" false .Values.AsMap) }}
---
# The certificates of the mirrors, with which they can only follow.
apiVersion: v1
kind: Secret
{{ include "bcsdns.metadata" (list . "-mirrors") }}
{{- end }}
