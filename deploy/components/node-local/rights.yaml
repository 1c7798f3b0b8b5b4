apiVersion: v1
kind: ServiceAccount
metadata: {name: bcsdns-node}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bcsdns-node}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bcsdns}
subjects: [{kind: ServiceAccount, name: bcsdns-node}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bcsdns-node}
rules:
- {apiGroups: [''], resources: [pods, configmaps], verbs: [list, watch]}
- {apiGroups: [''], resources: [secrets], resourceNames: [bcsdns-mirrors], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: bcsdns-node}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bcsdns-node}
subjects: [{kind: ServiceAccount, name: bcsdns-node}]
