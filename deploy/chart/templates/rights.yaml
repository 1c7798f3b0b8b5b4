{{- /* Takes the root, the kind of role, the role's suffix, the account's, and the binding's. */ -}}
{{- define "bcsdns.binding" -}}
{{- $ := first . -}}
{{- $kind := index . 1 -}}
{{- $name := include "bcsdns.name" $ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{- if eq $kind "Role" }}
{{ include "bcsdns.metadata" (list $ (last .)) }}
{{- else }}
metadata:
  name: {{ include "bcsdns.clusterName" $ }}{{ last . }}
  labels: {{- include "bcsdns.labels" $ | nindent 4 }}
{{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ print (eq $kind "Role" | ternary $name (include "bcsdns.clusterName" $)) (index . 2) | quote }}
subjects: [{kind: ServiceAccount, name: {{ print $name (index . 3) | quote }}, namespace: {{ quote $.Release.Namespace }}}]
{{- end -}}

{{- $name := include "bcsdns.name" . -}}
apiVersion: v1
kind: ServiceAccount
{{ include "bcsdns.metadata" (list . "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "bcsdns.clusterName" . }}
  labels: {{- include "bcsdns.labels" . | nindent 4 }}
rules:
- {apiGroups: [bkbcs.tencent.com], resources: [bcsservices, bcsendpoints], verbs: [list, watch]}
- {apiGroups: [''], resources: [services, namespaces], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
# Only for the option multicluster of kubernetes.
- {apiGroups: [multicluster.x-k8s.io], resources: [serviceimports], verbs: [list, watch]}
# The cluster's own networks, which may ask for outside names. They are read only where addresses are public.
- {apiGroups: [''], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [crd.projectcalico.org], resources: [ippools], verbs: [list, watch]}
- {apiGroups: [cilium.io], resources: [ciliumnodes], verbs: [list, watch]}
{{- if (include "bcsdns.setup" . | fromJson).listsPods }}
- {apiGroups: [''], resources: [pods], verbs: [list, watch]}
{{- end }}
---
{{ include "bcsdns.binding" (list . "ClusterRole" "" "" "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "bcsdns.metadata" (list . "") }}
rules:
# Its peers, and zones.
- {apiGroups: [''], resources: [pods, configmaps], verbs: [list, watch]}
- {apiGroups: [apps], resources: [statefulsets], resourceNames: [{{ quote $name }}], verbs: [list, watch]}
- {apiGroups: [''], resources: [configmaps], resourceNames: [{{ $name }}-group], verbs: [get, update]}
- {apiGroups: [''], resources: [secrets], resourceNames: [{{ $name }}-peers, {{ $name }}-mirrors], verbs: [get, update]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
{{ include "bcsdns.binding" (list . "Role" "" "" "") }}

{{- if .Values.clusters.enabled }}
---
# Roles of their own, as both kinds hold credentials that mirrors have no need of.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "bcsdns.clusterName" . }}:clusters
  labels: {{- include "bcsdns.labels" . | nindent 4 }}
rules:
- {apiGroups: [cluster.kubecube.io], resources: [clusters], verbs: [list, watch]}
---
{{ include "bcsdns.binding" (list . "ClusterRole" ":clusters" "" ":clusters") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "bcsdns.metadata" (list . "-clusters") }}
rules:
- {apiGroups: [''], resources: [secrets], verbs: [list, watch]}
---
{{ include "bcsdns.binding" (list . "Role" "-clusters" "" "-clusters") }}
{{- end }}

{{- if or .Values.nodeLocal.enabled (dig "kernel" "enabled" false .Values.AsMap) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "bcsdns.metadata" (list . "-node") }}
---
{{ include "bcsdns.binding" (list . "ClusterRole" "" "-node" ":node") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "bcsdns.metadata" (list . "-node") }}
rules:
- {apiGroups: [''], resources: [pods, configmaps], verbs: [list, watch]}
- {apiGroups: [''], resources: [secrets], resourceNames: [{{ $name }}-mirrors], verbs: [get]}
---
{{ include "bcsdns.binding" (list . "Role" "-node" "-node" "-node") }}
{{- end }}
