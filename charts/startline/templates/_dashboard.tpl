{{/* The dashboard for developers: oauth2-proxy runs beside each replica, and is the only way to its console from outside. */}}

{{/* The dashboard's address, or nothing if it is not shared. */}}
{{- define "startline.dashboardUrl" -}}
{{- if ((.Values.dashboard).signIn).enabled }}https://{{ .Values.dashboard.host }}{{ end -}}
{{- end -}}

{{- define "startline.signInArgs" -}}
{{- $signIn := .Values.dashboard.signIn -}}
- --http-address=[::]:4180
- --upstream=http://127.0.0.1:8081/
- --upstream-timeout=45s
- --redirect-url={{ include "startline.dashboardUrl" . }}/oauth2/callback
- --skip-provider-button=true
- --approval-prompt=auto
- --code-challenge-method=S256
# The page's own calls get 401, since they could not follow a redirect to the provider.
- --api-route=^/api/
# Membership is checked at sign-in, so this is how long someone who has left keeps access.
- --cookie-expire=12h
- --cookie-name=__Host-startline
- --cookie-samesite=lax
- --cookie-csrf-per-request=true
- --cookie-csrf-per-request-limit=8
- --session-cookie-minimal=true
- --pass-basic-auth=false
- --pass-user-headers=false
- --proxy-websockets=false
# Each open page asks once a second. Sign-ins are still logged.
- --request-logging=false
{{- if ($signIn.github).org }}
- --provider=github
- --email-domain=*
- --github-org={{ $signIn.github.org }}
{{- with $signIn.github.teams }}
- --github-team={{ join "," . }}
{{- end }}
{{- with without (list (trimSuffix "/" ($signIn.github.url | default ""))) "" "https://github.com" | first }}
- --login-url={{ . }}/login/oauth/authorize
- --redeem-url={{ . }}/login/oauth/access_token
- --validate-url={{ ternary (replace "://" "://api." .) (printf "%s/api/v3" .) (hasSuffix ".ghe.com" .) }}
{{- end }}
{{- else }}
- --provider=oidc
- --insecure-oidc-skip-nonce=false
- {{ printf "--oidc-issuer-url=%s" $signIn.oidc.issuerUrl | quote }}
{{- range $signIn.oidc.emailDomains | default (list "*") }}
- --email-domain={{ . }}
{{- end }}
{{- range $signIn.oidc.groups }}
- {{ printf "--allowed-group=%s" . | quote }}
{{- end }}
{{- end }}
{{- if or .Values.caBundle.configMap .Values.caBundle.secretName }}
- --provider-ca-file=/etc/startline/ca/ca.crt
- --use-system-trust-store=true
{{- end }}
{{- range $signIn.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end -}}

{{- define "startline.signInContainer" -}}
{{- $signIn := .Values.dashboard.signIn -}}
name: sign-in
image: {{ quote $signIn.image }}
args: {{- include "startline.signInArgs" . | fromYamlArray | toYaml | nindent 2 }}
env:
  {{- range list "client-id" "client-secret" "cookie-secret" }}
  - name: OAUTH2_PROXY_{{ upper . | replace "-" "_" }}
    valueFrom: {secretKeyRef: {name: {{ quote $signIn.secretName }}, key: {{ . }}}}
  {{- end }}
  {{- $proxy := dict }}
  {{- with .Values.proxy.https }}{{ $_ := set $proxy "HTTPS_PROXY" (dict "name" "HTTPS_PROXY" "value" .) }}{{ end }}
  {{- with .Values.proxy.noProxy }}{{ $_ := set $proxy "NO_PROXY" (dict "name" "NO_PROXY" "value" (join "," .)) }}{{ end }}
  {{- range .Values.extraEnv }}{{ if has .name (list "HTTPS_PROXY" "NO_PROXY") }}{{ $_ := set $proxy .name . }}{{ end }}{{ end }}
  {{- range $proxy }}
  - {{ toJson . }}
  {{- end }}
ports:
  - {name: dashboard, containerPort: 4180, protocol: TCP}
# A proxy that cannot start stops a rollout. It has no readiness probe, so that a busy one does not cut off webhooks.
startupProbe:
  httpGet: {path: /ping, port: dashboard}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 60
lifecycle:
  preStop: {sleep: {seconds: 5}}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "startline.fields" (dict "securityContext" .Values.securityContext "resources" $signIn.resources) }}
volumeMounts:
  # Kubernetes leaves the ServiceAccount's token out of a container that has something else at this path.
  - {name: no-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- if or .Values.caBundle.configMap .Values.caBundle.secretName }}
  - {name: ca, mountPath: /etc/startline/ca, readOnly: true}
  {{- end }}
{{- end -}}

{{/* Refuses values that would show the dashboard to people whom nobody chose. */}}
{{- define "startline.validateDashboard" -}}
{{- $dashboard := .Values.dashboard | default dict -}}
{{- $signIn := $dashboard.signIn | default dict -}}
{{- range $way := list "ingress" "httpRoute" }}
  {{- if and (dig $way "enabled" false $dashboard) (not $signIn.enabled) }}
    {{- fail (printf "dashboard.%s would show every repository's jobs with no sign-in. Set dashboard.signIn as docs/dashboard.md says" $way) }}
  {{- end }}
{{- end }}
{{- if $signIn.enabled }}
  {{- $oidc := $signIn.oidc | default dict }}
  {{- if not $signIn.image }}
    {{- fail "dashboard.signIn lacks the chart's defaults. Upgrade with --reset-then-reuse-values in place of --reuse-values" }}
  {{- else if not $dashboard.host }}
    {{- fail "dashboard.host is not set. Set it to the name at which developers open the dashboard, such as builds.example.com" }}
  {{- else if not $signIn.secretName }}
    {{- fail "dashboard.signIn.secretName is not set. Name a Secret with the keys client-id, client-secret and cookie-secret" }}
  {{- else if and ($signIn.github).org (or $oidc.issuerUrl $oidc.emailDomains $oidc.groups) }}
    {{- fail "dashboard.signIn has both github and oidc. Keep one" }}
  {{- else if not (or ($signIn.github).org $oidc.issuerUrl) }}
    {{- fail "dashboard.signIn does not say who may sign in. Set its github.org, or its oidc.issuerUrl" }}
  {{- else if and $oidc.issuerUrl (or ($signIn.github).teams ($signIn.github).url) }}
    {{- fail "dashboard.signIn has both github and oidc. Keep one" }}
  {{- else if and $oidc.issuerUrl (not $oidc.groups) (or (not $oidc.emailDomains) (has "*" ($oidc.emailDomains | default list))) }}
    {{- fail "dashboard.signIn.oidc would admit every account that the provider has. Name your own emailDomains or groups" }}
  {{- end }}
  {{- if and ($dashboard.httpRoute).enabled (not $dashboard.httpRoute.parentRefs) }}
    {{- fail "dashboard.httpRoute.parentRefs is empty. Name the Gateway, as in [{name: internal, namespace: gateways}]" }}
  {{- end }}
  {{- range $signIn.extraArgs }}
    {{- if regexMatch "^--(skip-auth-(route|regex|preflight)|trusted-ip|upstream|(alpha-)?config|provider|github-org|email-domain)(=|$)" . }}
      {{- fail (printf "dashboard.signIn.extraArgs has %s, which could let someone past the sign-in. Remove it" (first (splitList "=" .))) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end -}}
