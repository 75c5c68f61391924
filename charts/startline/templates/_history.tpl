{{/* Where the controller keeps its history. An older release's values, as `--reuse-values` gives them, have no `history`. */}}

{{- define "startline.hasPostgres" -}}
{{- if ((.Values.history).postgresql).enabled }}true{{ end -}}
{{- end -}}

{{- define "startline.postgresName" -}}
{{- include "startline.fullname" . }}-history
{{- end -}}

{{/* The password that the chart makes up. It is stored in the values, so that every template of one run gets the same. */}}
{{- define "startline.postgresPassword" -}}
{{- $postgres := .Values.history.postgresql -}}
{{- if not $postgres.madeUpPassword -}}
  {{- $stored := dig "data" "password" "" (lookup "v1" "Secret" .Release.Namespace (include "startline.postgresName" .)) -}}
  {{- $_ := set $postgres "madeUpPassword" ($stored | b64dec | default (randAlphaNum 32)) -}}
{{- end -}}
{{- $postgres.madeUpPassword -}}
{{- end -}}

{{/* Pods read the password when they start, so this annotation restarts the database and the controller if it changes. */}}
{{- define "startline.postgresPasswordAnnotation" -}}
{{- if and (include "startline.hasPostgres" .) (not .Values.history.postgresql.passwordSecretName) -}}
checksum/history-password: {{ include "startline.postgresPassword" . | sha256sum }}
{{- end -}}
{{- end -}}

{{- define "startline.postgresPasswordSecret" -}}
{{- .Values.history.postgresql.passwordSecretName | default (include "startline.postgresName" .) -}}
{{- end -}}

{{/* The controller's variables, as a list. */}}
{{- define "startline.historyEnv" -}}
{{- $history := .Values.history | default dict -}}
{{- if include "startline.hasPostgres" . }}
- name: STARTLINE_HISTORY
  value: postgres://startline@{{ include "startline.postgresName" . }}.{{ .Release.Namespace }}.svc/startline
- name: PGPASSWORD
  valueFrom: {secretKeyRef: {name: {{ include "startline.postgresPasswordSecret" . | quote }}, key: password}}
{{- else if $history.secretName }}
- name: STARTLINE_HISTORY
  valueFrom: {secretKeyRef: {name: {{ quote $history.secretName }}, key: {{ $history.key | default "url" | quote }}}}
- {name: PGSSLMODE, value: {{ $history.sslMode | default "verify-full" }}}
{{- if $history.caSecretName }}
- {name: PGSSLROOTCERT, value: /etc/startline/history-ca/ca.crt}
{{- end }}
{{- end }}
{{- end -}}
