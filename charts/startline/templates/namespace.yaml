{{- $name := include "startline.runnerNamespace" . }}
{{- if and .Values.runnerNamespace.create (ne $name .Release.Namespace) }}
{{- /* Deleting the namespace would kill its jobs, so these annotations stop Helm, Argo CD and Flux from doing so. */}}
{{- $keep := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled"
}}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $name }}
  labels: {{- include "startline.labels" (list . "runners" .Values.runnerNamespace.labels) | nindent 4 }}
  annotations: {{- mergeOverwrite $keep (.Values.runnerNamespace.annotations | default dict) | toYaml | nindent 4 }}
{{- end }}
