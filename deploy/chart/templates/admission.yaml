{{- $isWanted := (.Values.admissionPolicy | default dict).enabled -}}
{{- $isEnforced := eq (toString (include "bcsdns.setup" . | fromJson).flags.isolation) "enforce" -}}
{{- if and $isWanted (not $isEnforced) (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") }}
{{- $name := print (include "bcsdns.clusterName" . | replace ":" ".") ".own-namespace" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "bcsdns.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [bkbcs.tencent.com], apiVersions: ['*'], operations: [CREATE, UPDATE], resources: [bcsservices, bcsendpoints]}
  # bcsdns reads a field's name in any case, and its value without spaces. So each version gives all that it has as
  # spec.metadata, with their names and namespaces in the plain form.
  variables:
  {{- range $variable, $version := dict "claims" "object" "earlier" "oldObject" }}
  - name: {{ $variable }}
    expression: >-
      {{ $version }} == null || !has({{ $version }}.spec) || type({{ $version }}.spec) != map ? [] :
      {{ $version }}.spec.filter(key, key.lowerAscii() == 'metadata' && type({{ $version }}.spec[key]) == map)
        .map(key, {{ $version }}.spec[key])
        .map(inner, ['namespace', 'name'].map(field, inner.filter(key, key.lowerAscii() == field && inner[key] != null)
          .map(key, string(inner[key]).trim().lowerAscii())))
  {{- end }}
  validations:
  # An object that was there before this policy keeps its claim, so that its endpoints can still change.
  - expression: >-
      variables.claims == variables.earlier ||
      variables.claims.all(claim, claim[0].all(each, each in ['', request.namespace]))
    message: >-
      spec.metadata.namespace must be the object's own namespace, as any other would take names from that namespace
      or from outside the cluster; the bcsdns chart's admissionPolicy.enabled=false allows it
  # bcsdns would read a field such as Spec in place of spec.
  - expression: dyn(object).all(key, key == 'spec' || key.lowerAscii() != 'spec')
    message: spec must be in lower case
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "bcsdns.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
