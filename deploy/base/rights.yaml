apiVersion: v1
kind: ServiceAccount
metadata: {name: bcsdns}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: bcsdns}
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bcsdns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bcsdns}
subjects: [{kind: ServiceAccount, name: bcsdns}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bcsdns}
rules:
# Its peers, and zones.
- {apiGroups: [''], resources: [pods, configmaps], verbs: [list, watch]}
- {apiGroups: [apps], resources: [statefulsets], resourceNames: [bcsdns], verbs: [list, watch]}
- {apiGroups: [''], resources: [configmaps], resourceNames: [bcsdns-group], verbs: [get, update]}
- {apiGroups: [''], resources: [secrets], resourceNames: [bcsdns-peers, bcsdns-mirrors], verbs: [get, update]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: bcsdns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bcsdns}
subjects: [{kind: ServiceAccount, name: bcsdns}]
