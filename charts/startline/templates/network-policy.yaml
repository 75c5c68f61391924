{{- /* The ingress policies: one for the controller, and in each watched namespace one for each kind of pod that runs jobs. */}}
{{- $policy := .Values.networkPolicy }}
{{- $mode := include "startline.ingressPolicies" . }}
{{- if ne $mode "false" }}
{{- $selector := dict "matchLabels" (include "startline.selector" (list . "controller") | fromYaml) }}
{{- $replicas := list (dict "podSelector" $selector) }}
{{- $scrapers := include "startline.scrapers" . | fromYamlArray }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "startline.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "startline.metadata" (list . "controller") | nindent 2 }}
spec:
  podSelector: {{- toYaml $selector | nindent 4 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    {{- if .Values.webhook.enabled }}
    - ports: [{port: 8080, protocol: TCP}]
      {{- include "startline.fields" (dict "from" $policy.webhookFrom) | nindent 6 }}
    {{- end }}
    {{- if include "startline.dashboardUrl" . }}
    - ports: [{port: 4180, protocol: TCP}]
      {{- include "startline.fields" (dict "from" $policy.dashboardFrom) | nindent 6 }}
    {{- end }}
    - ports: [{port: 9090, protocol: TCP}]
      from: {{- concat $replicas $scrapers | toYaml | nindent 8 }}
    {{- if eq $mode "auto" }}
    {{- $others := include "startline.otherPods" . | fromYamlArray }}
    {{- $senders := ternary ($policy.webhookFrom | default $others) list .Values.webhook.enabled }}
    {{- if include "startline.dashboardUrl" . }}{{ $senders = concat $senders ($policy.dashboardFrom | default $others) }}{{ end }}
    # Linkerd and Istio tunnel to every port through these two, so they must stay closed to runners.
    - ports: [{port: 4143, protocol: TCP}, {port: 15008, protocol: TCP}]
      from: {{- concat $replicas $scrapers $senders | uniq | toYaml | nindent 8 }}
    # Their sidecars serve metrics, and Linkerd's tap, on these.
    - ports:
        {{- range list 4190 4191 15020 15090 }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
      from: {{- toYaml $scrapers | nindent 8 }}
    {{- include "startline.ambientProbes" . | nindent 4 }}
    {{- if .Values.webhook.enabled }}
    # Google Cloud's load balancers check health from these ranges, and may have been pointed at /readyz.
    - ports: [{port: 9090, protocol: TCP}]
      from:
        {{- range list "35.191.0.0/16" "130.211.0.0/22" "2600:2d00:1:b029::/64" "2600:2d00:1:1::/64" }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
    {{- end }}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports: [{port: 9090, protocol: TCP}]
      to: {{- toYaml $replicas | nindent 8 }}
    {{- if include "startline.hasPostgres" $ }}
    - ports: [{port: 5432, protocol: TCP}]
      to:
        - podSelector:
            matchLabels: {{- include "startline.selector" (list $ "history") | nindent 14 }}
    {{- end }}
    {{- toYaml . | nindent 4 }}
  {{- end }}

{{- $selectors := include "startline.jobSelectors" . | fromYaml }}
{{- range $namespace := include "startline.namespaces" . | splitList "," }}
{{- range $name, $pods := $selectors }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "startline.runnerPolicyMetadata" (list $ $namespace $name) | nindent 2 }}
spec:
  podSelector: {{- toYaml $pods | nindent 4 }}
  policyTypes: [Ingress]
  ingress:
    {{- if ne $name "runners" }}
    # A job's services run in its job pod. A policy cannot pair that with its own runner, so it admits the namespace's.
    - from:
        {{- range $selectors }}
        - podSelector: {{- toYaml . | nindent 12 }}
        {{- end }}
    {{- end }}
    {{- with $scrapers }}
    # A named port is open only in a pod that declares it, which a runner does only if its template has such a sidecar.
    - ports:
        {{- range list "metrics" "http-metrics" "http-envoy-prom" "linkerd-admin" }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with $policy.runnersFrom }}
    - from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- include "startline.ambientProbes" $ | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
