{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "startline.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "startline.labels" (list . "controller") | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "startline.selector" (list . "controller") | nindent 6 }}
{{- end }}
