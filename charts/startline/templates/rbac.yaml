{{- /* Takes (list $ NAMESPACE NAME RULES). */}}
{{- define "startline.role" }}
{{- $top := first . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ index . 2 }}
  namespace: {{ index . 1 | quote }}
  {{- include "startline.metadata" (list $top "controller") | nindent 2 }}
rules: {{- index . 3 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ index . 2 }}
  namespace: {{ index . 1 | quote }}
  {{- include "startline.metadata" (list $top "controller") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index . 2 }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "startline.serviceAccount" $top | quote }}
    namespace: {{ $top.Release.Namespace | quote }}
{{- end }}

{{- /* The controller lists its own pods to learn whether a privileged runner shares a node with one. */}}
{{- define "startline.leaderRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- end }}

{{- define "startline.poolRules" -}}
- {apiGroups: [startline.dev], resources: [runnerpools], verbs: [get, list, watch]}
- {apiGroups: [startline.dev], resources: [runnerpools/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods, configmaps], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
- {apiGroups: [""], resources: [secrets], verbs: [get, create]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, create, patch, delete]}
- {apiGroups: [""], resources: [events], verbs: [list, create, patch]}
- {apiGroups: [""], resources: [limitranges], verbs: [list]}
- {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, create, patch, delete]}
{{- end }}

{{- /* Kubernetes lets the controller grant the container hooks' permissions only if it holds them itself. */}}
{{- define "startline.kubernetesModeRules" -}}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [get, create, patch, delete]}
- {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
- {apiGroups: [""], resources: [pods/log], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [secrets], verbs: [list, delete]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, delete]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [get, create, patch, delete]}
{{- end }}

{{- $name := include "startline.fullname" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "startline.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "startline.metadata" (list . "controller" .Values.serviceAccount) | nindent 2 }}
{{- end }}

{{- if .Values.rbac.create }}
{{- include "startline.role" (list . .Release.Namespace (print $name "-leader") (include "startline.leaderRules" .)) }}
{{- $hookNamespaces := include "startline.hookNamespaces" . | fromJsonArray }}
{{- range $namespace := include "startline.namespaces" . | splitList "," }}
  {{- include "startline.role" (list $ $namespace $name (include "startline.poolRules" $)) }}
  {{- if has $namespace $hookNamespaces }}
    {{- include "startline.role" (list $ $namespace (print $name "-kubernetes-modes") (include "startline.kubernetesModeRules" $)) }}
  {{- end }}
{{- end }}
{{- end }}
