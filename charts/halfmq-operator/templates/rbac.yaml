apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "halfmq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "halfmq.labels" . | nindent 4 }}
---
# The operator deletes nothing, and has no direct access to volumes. Like any role
# that can create workloads in every namespace, it is still a powerful one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "halfmq.name" . }}
  labels:
    {{- include "halfmq.labels" . | nindent 4 }}
rules:
  - apiGroups: [halfmq.io]
    resources: [brokerclusters, topics, consumergroups, transactioncheckpolicies]
    verbs: [list, watch]
  - apiGroups: [halfmq.io]
    resources: [brokerclusters/status, topics/status, consumergroups/status, transactioncheckpolicies/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list, watch, create, patch]
  # Each cluster's CA and node certificate, by name. RBAC cannot express names that vary.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, update]
  # An annotation on a pod makes the kubelet refresh its config file and certificates at once.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "halfmq.name" . }}
  labels:
    {{- include "halfmq.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "halfmq.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "halfmq.name" . }}
    namespace: {{ .Release.Namespace | quote }}
