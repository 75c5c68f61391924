{{- /*
When several namespaces are watched, no pool may use a credential that lists no namespaces. This default list keeps
the pools in the runner namespace working when extraNamespaces is added.
*/}}
{{- if .Values.extraNamespaces }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "startline.fullname" . }}-credentials
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "startline.labels" (list . "controller") | nindent 4 }}
data:
  namespaces: {{ include "startline.runnerNamespace" . | quote }}
{{- end }}
{{- range $name, $credential := .Values.credentials }}
{{- with include "startline.credentialFiles" ($credential | default dict) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "startline.fullname" $ }}-credential-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "startline.labels" (list $ "controller") | nindent 4 }}
data: {{- nindent 2 . }}
{{- end }}
{{- end }}
