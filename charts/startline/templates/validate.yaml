{{- /* Rejects mistakes in the values that the schema cannot detect or give a fix for. This file renders nothing. */}}
{{- $values := .Values }}
{{- $namespaces := include "startline.namespaces" . | splitList "," }}

{{- if not $values.image.repository }}
  {{- fail "image.repository is not set. Build and push the image as docs/install.md says, and set its name here" }}
{{- end }}
{{- if regexMatch "[:@][^/]*$" $values.image.repository }}
  {{- fail "image.repository holds a tag or a digest. Move that to image.tag or image.digest" }}
{{- end }}

{{- if not (regexMatch "^[a-z]" (include "startline.fullname" .)) }}
  {{- fail "a Service's name must start with a letter. Choose such a release name, or set fullnameOverride" }}
{{- end }}

{{- if not (compact (values ($values.credentials | default dict))) }}
  {{- fail "there is no credential. Set credentials.default.secretName to the Secret that `startline setup` made" }}
{{- end }}
{{- range $name, $credential := $values.credentials }}
  {{- if not $credential }}{{ continue }}{{ end }}
  {{- if not (or $credential.secretName $credential.volume) }}
    {{- fail (printf "credentials.%s has no secretName. Name a Secret in the namespace %s" $name $.Release.Namespace) }}
  {{- end }}
  {{- if and $credential.volume (include "startline.credentialFiles" $credential) }}
    {{- fail (printf "credentials.%s has a volume, so url and namespaces would be ignored. Put them in the volume, as the files github_url and namespaces" $name) }}
  {{- end }}
{{- end }}

{{- range $scheme := list "http" "https" }}
  {{- if contains "@" (get $values.proxy $scheme | default "") }}
    {{- fail (printf "proxy.%s holds a password, which anyone who can list pods would see. Set %s_PROXY from a Secret in extraEnv" $scheme (upper $scheme)) }}
  {{- end }}
{{- end }}

{{- range $way := list "ingress" "httpRoute" }}
  {{- $settings := get $values $way }}
  {{- if and $settings.enabled (not $settings.host) }}
    {{- fail (printf "%s.host is not set. Set it to the name at which GitHub reaches the cluster, such as ci.example.com" $way) }}
  {{- end }}
  {{- if and $settings.enabled (not $values.webhook.enabled) }}
    {{- fail (printf "%s.enabled is true, but webhook.enabled is false, so it would lead nowhere. Change one of them" $way) }}
  {{- end }}
{{- end }}
{{- if and $values.httpRoute.enabled (not $values.httpRoute.parentRefs) }}
  {{- fail "httpRoute.parentRefs is empty. Name the Gateway, as in [{name: public, namespace: gateways}]" }}
{{- end }}

{{- range $name, $pool := $values.pools }}
  {{- if not $pool }}{{ continue }}{{ end }}
  {{- $namespace := $pool.namespace | default (first $namespaces) }}
  {{- if not (has $namespace $namespaces) }}
    {{- fail (printf "pools.%s is in the namespace %s, which is not served. Add that to extraNamespaces" $name $namespace) }}
  {{- end }}
  {{- $credentialName := $pool.spec.github.credentials | default "default" }}
  {{- $credential := get $values.credentials $credentialName }}
  {{- if not $credential }}
    {{- fail (printf "pools.%s uses the credential %s, which does not exist. Add credentials.%s.secretName" $name $credentialName $credentialName) }}
  {{- end }}
  {{- if and $credential.namespaces (not (has $namespace $credential.namespaces)) }}
    {{- fail (printf "pools.%s may not use the credential %s. Add %s to credentials.%s.namespaces" $name $credentialName $namespace $credentialName) }}
  {{- end }}
  {{- if and (eq $namespace $.Release.Namespace) (dig "containerMode" "type" "" $pool.spec | hasPrefix "kubernetes") }}
    {{- fail (printf "pools.%s is in a Kubernetes mode, whose jobs could read the GitHub key in %s. Give it another namespace" $name $namespace) }}
  {{- end }}
{{- end }}
