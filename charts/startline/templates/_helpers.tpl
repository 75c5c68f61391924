{{/* The name is truncated to leave room for the suffixes that objects and pods get. */}}
{{- define "startline.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-startline" .Release.Name) (contains "startline" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "startline.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "startline.fullname" .) -}}
{{- end -}}

{{/* The aggregated ClusterRoles, as a JSON list. An install without the CRD's Job may be barred from creating any. */}}
{{- define "startline.aggregatedRoles" -}}
{{- $choice := .Values.rbac.aggregatedRoles | default "auto" -}}
{{- if and (eq $choice "auto") .Values.rbac.create .Values.definition.upgrade }}{{ $choice = "view" }}{{ end -}}
{{- get (dict "edit" (list "view" "edit") "view" (list "view")) $choice | default list | toJson -}}
{{- end -}}

{{- define "startline.image" -}}
{{- $image := .Values.image -}}
{{- with $image.registry }}{{ trimSuffix "/" . }}/{{ end -}}
{{- $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end -}}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "startline.selector" -}}
app.kubernetes.io/name: startline
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{/* Takes (list $ COMPONENT [MORE-LABELS]). The selector's labels take precedence, so no value can orphan a pod. */}}
{{- define "startline.labels" -}}
{{- $top := first . -}}
{{- $standard := dict
  "app.kubernetes.io/version" $top.Chart.AppVersion
  "app.kubernetes.io/managed-by" $top.Release.Service
  "helm.sh/chart" (printf "%s-%s" $top.Chart.Name $top.Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_.")
-}}
{{- $more := slice . 2 | first | default dict -}}
{{- mergeOverwrite $standard ($top.Values.commonLabels | default dict) $more (include "startline.selector" . | fromYaml) | toYaml -}}
{{- end -}}

{{/* Takes (list $ COMPONENT [OWN]), and returns an object's labels and annotations. OWN may have more of either. */}}
{{- define "startline.metadata" -}}
{{- $top := first . }}{{ $own := slice . 2 | first | default dict -}}
labels: {{- include "startline.labels" (list $top (index . 1) $own.labels) | nindent 2 }}
{{- with mergeOverwrite dict ($top.Values.commonAnnotations | default dict) ($own.annotations | default dict) }}
annotations: {{- toYaml . | nindent 2 }}
{{- end -}}
{{- end -}}

{{/* Renders a dict's non-empty entries. Kubernetes drops empty ones, which GitOps tools would report as drift. */}}
{{- define "startline.fields" -}}
{{- $filled := dict -}}
{{- range $key, $value := . }}{{ if $value }}{{ $_ := set $filled $key $value }}{{ end }}{{ end -}}
{{- if $filled }}{{ toYaml $filled }}{{ end -}}
{{- end -}}

{{/* The pod settings that the controller shares with the Job that updates the CRD. */}}
{{- define "startline.podSettings" -}}
{{- include "startline.fields" (dict
  "imagePullSecrets" .Values.imagePullSecrets
  "securityContext" .Values.podSecurityContext
  "priorityClassName" .Values.priorityClassName
  "nodeSelector" .Values.nodeSelector
  "tolerations" .Values.tolerations
  "hostAliases" .Values.hostAliases
  "dnsPolicy" .Values.dnsPolicy
  "dnsConfig" .Values.dnsConfig
) }}
automountServiceAccountToken: true
# Service link variables could be mistaken for the controller's settings, which also start with STARTLINE_.
enableServiceLinks: false
{{- end -}}

{{- define "startline.containerSettings" -}}
image: {{ include "startline.image" . | quote }}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "startline.fields" (dict
  "imagePullPolicy" .Values.image.pullPolicy
  "securityContext" .Values.securityContext
  "resources" .Values.resources
) }}
{{- end -}}

{{- define "startline.servicePort" -}}
{{- if .Values.webhook.tlsSecretName }}443{{ else }}80{{ end -}}
{{- end -}}

{{/* Takes `ingress` or `httpRoute`, and returns the path that GitHub calls. */}}
{{- define "startline.webhookPath" -}}
{{- .path | default "/webhook" -}}
{{- end -}}

{{/* Takes `quota` or `prices`, and returns its flag's value. JSON keeps a large number from being printed with an exponent. */}}
{{- define "startline.amounts" -}}
{{- $items := list }}
{{- range $resource, $amount := . }}
{{- if not (kindIs "invalid" $amount) }}{{ $items = append $items (printf "%s=%s" $resource (toJson $amount | trimAll "\"")) }}{{ end }}
{{- end }}
{{- join "," $items }}
{{- end }}
