{{- /* Rejects mistakes in the values that the schema cannot detect or give a fix for. This file renders nothing. */}}
{{- $values := .Values }}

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

{{- if and $values.ingress.enabled (ne (include "startline.webhookPath" $values.ingress) "/webhook") (not $values.ingress.annotations) }}
  {{- fail "the controller serves only /webhook, so ingress.path must be rewritten to that. Add your ingress controller's annotation for it to ingress.annotations, such as nginx.ingress.kubernetes.io/rewrite-target: /webhook" }}
{{- end }}

{{- include "startline.validateDashboard" . }}

{{- $service := $values.service }}
{{- if and $service.loadBalancerClass (ne $service.type "LoadBalancer") }}
  {{- fail "service.loadBalancerClass is only for a load balancer. Set service.type: LoadBalancer, or remove the class" }}
{{- end }}
{{- if and $service.externalTrafficPolicy (eq $service.type "ClusterIP") }}
  {{- fail "a ClusterIP Service gets no external traffic. Set service.type to LoadBalancer or NodePort, or remove service.externalTrafficPolicy" }}
{{- end }}
{{- if and $values.caBundle.configMap $values.caBundle.secretName }}
  {{- fail "caBundle has both a configMap and a secretName. Put all the certificates in one of them, and remove the other" }}
{{- end }}
{{- if include "startline.hasPostgres" . }}
  {{- if $values.history.secretName }}
    {{- fail "history has both a secretName and postgresql.enabled. Keep one; docs/history.md says how to move the rows from one database to the other" }}
  {{- end }}
  {{- if not (and $values.history.postgresql.image $values.history.postgresql.size) }}
    {{- fail "history.postgresql lacks the chart's defaults. Upgrade with --reset-then-reuse-values in place of --reuse-values" }}
  {{- end }}
{{- end }}
{{- if and (eq ($values.dnsPolicy | default "") "None") (not ($values.dnsConfig).nameservers) }}
  {{- fail "dnsPolicy is None, so the controller would have no DNS server. Set dnsConfig.nameservers" }}
{{- end }}

{{- $runners := include "startline.runnerNamespace" . }}
{{- $extra := include "startline.extraNamespaces" . | fromJsonArray }}
{{- range $values.extraNamespaces }}
  {{- if not (kindIs "map" .) }}{{ continue }}{{ end }}
  {{- if has .name (list $runners $.Release.Namespace) }}
    {{- fail (printf "extraNamespaces cannot create %s, which is the release's or the runners' namespace. Give just its name, and put labels for the runners' namespace in runnerNamespace.labels" .name) }}
  {{- end }}
  {{- if lt (len (without $extra .name)) (sub (len $extra) 1) }}
    {{- fail (printf "extraNamespaces has %s more than once. Merge those entries" .name) }}
  {{- end }}
{{- end }}

{{- $crd := first (.Files.Get "crds/runnerpools.yaml" | fromYaml).spec.versions }}
{{- $listed := prepend $extra $runners }}
{{- $made := include "startline.createdNamespaces" . | fromJson }}
{{- range include "startline.pools" . | fromJsonArray }}
  {{- include "startline.requireFields" (list $crd.schema.openAPIV3Schema.properties.spec .spec (printf "pools.%s.spec" .name)) }}
  {{- $credential := get $values.credentials .credential }}
  {{- if not $credential }}
    {{- fail (printf "pools.%s uses the credential %s, which does not exist. Add credentials.%s.secretName" .name .credential .credential) }}
  {{- end }}
  {{- if and $credential.namespaces (not (has .namespace $credential.namespaces)) }}
    {{- fail (printf "pools.%s may not use the credential %s. Add %s to credentials.%s.namespaces" .name .credential .namespace .credential) }}
  {{- end }}
  {{- if and .usesHooks (eq .namespace $.Release.Namespace) }}
    {{- fail (printf "pools.%s is in a Kubernetes mode, whose jobs could read the GitHub key in %s. Give it another namespace" .name .namespace) }}
  {{- end }}

  {{- if and .createNamespace (has .namespace (list $runners $.Release.Namespace)) }}
    {{- fail (printf "pools.%s.createNamespace needs a new namespace, and %s is not one. Set pools.%s.namespace, such as %s" .name .namespace .name (include "startline.ownNamespace" (list $ .name))) }}
  {{- end }}
  {{- $level := dig .namespace "level" "privileged" $made }}
  {{- if and (eq .mode "dind") (ne $level "privileged") }}
    {{- fail (printf "pools.%s is in dind mode, whose privileged pods the %s level of %s would refuse. Give it another namespace, or put {name: %s, labels: {pod-security.kubernetes.io/enforce: privileged}} in extraNamespaces" .name $level .namespace .namespace) }}
  {{- end }}

  {{- /* The chart cannot read a credential's own namespaces file. Listing a namespace says that the file is in order. */}}
  {{- if not (has .namespace $listed) }}
    {{- $created := include "startline.createdFor" (list $ .credential) | splitList "\n" }}
    {{- if not (or $credential.namespaces (has .namespace $created)) }}
      {{- fail (printf "pools.%s is in the namespace %s, which may not use the credential %s. If the namespace is new, set pools.%s.createNamespace: true. If it exists, set credentials.%s.namespaces: [%s], which lets anyone who may create a pool there use the credential" .name .namespace .credential .name .credential (concat (list $runners) (compact $created) (list .namespace) | join ", ")) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* The controller would stop these pools as `Unsafe`. All are named at once, so that one edit can fix them. */}}
{{- with include "startline.risks" (list . "stop") | fromJsonArray }}
  {{- fail (join "\n\n" .) }}
{{- end }}
