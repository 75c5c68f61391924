{{- $selector := include "startline.selector" (list . "controller") | fromYaml }}
{{- $credentials := include "startline.credentialVolumes" . | fromJson }}
{{- $ca := .Values.caBundle }}
{{- $hasCa := or $ca.configMap $ca.secretName }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "startline.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "startline.metadata" (list . "controller") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  strategy:
    type: RollingUpdate
    # Start a new replica first, so that a stopping leader always has a ready follower to hand over to.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "startline.labels" (list . "controller" .Values.podLabels) | nindent 8 }}
      {{- include "startline.fields" (dict "annotations" (merge (include "startline.postgresPasswordAnnotation" . | fromYaml) (.Values.podAnnotations | default dict))) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "startline.serviceAccount" . | quote }}
      # This covers the preStop sleep and the 30 s that a graceful shutdown may take.
      terminationGracePeriodSeconds: 40
      {{- include "startline.podSettings" . | nindent 6 }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- toYaml $selector | nindent 20 }}
        {{- end }}
      {{- $zones := dict "maxSkew" 1 "topologyKey" "topology.kubernetes.io/zone" "whenUnsatisfiable" "ScheduleAnyway" }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints | default (list $zones) }}
        {{- $constraint := deepCopy . }}
        {{- $_ := set $constraint "labelSelector" (.labelSelector | default (dict "matchLabels" $selector)) }}
        {{- list $constraint | toYaml | nindent 8 }}
        {{- end }}
      {{- with .Values.initContainers }}
      initContainers: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: controller
          {{- include "startline.containerSettings" . | nindent 10 }}
          args: [serve]
          env:
            - name: HOSTNAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            - name: STARTLINE_ADVERTISE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
            {{- $hasTls := and .Values.webhook.enabled .Values.webhook.tlsSecretName }}
            {{- $settings := dict
              "STARTLINE_CREDENTIALS" "/etc/startline/credentials"
              "STARTLINE_NAMESPACE" (include "startline.namespaces" .)
              "STARTLINE_LISTEN" (ternary "[::]:8080" "127.0.0.1:8080" .Values.webhook.enabled)
              "STARTLINE_OPS_LISTEN" "[::]:9090"
              "STARTLINE_TLS_CERT" (and $hasTls "/etc/startline/tls/tls.crt")
              "STARTLINE_TLS_KEY" (and $hasTls "/etc/startline/tls/tls.key")
              "STARTLINE_CA_FILE" (and $hasCa "/etc/startline/ca/ca.crt")
              "STARTLINE_CONSOLE_URL" (include "startline.dashboardUrl" .)
              "STARTLINE_CLUSTER" .Values.cluster
              "STARTLINE_QUOTA" (include "startline.amounts" .Values.quota)
              "STARTLINE_PRICES" (include "startline.amounts" .Values.prices)
              "STARTLINE_HISTORY_RETENTION" (.Values.history).retention
              "STARTLINE_LOG_LEVEL" .Values.log.level
              "STARTLINE_LOG_FORMAT" .Values.log.format
              "HTTPS_PROXY" .Values.proxy.https
              "HTTP_PROXY" .Values.proxy.http
              "NO_PROXY" (.Values.proxy.noProxy | default list | join ",")
            }}
            {{- range .Values.extraEnv }}{{ $_ := unset $settings .name }}{{ end }}
            {{- range $name, $value := $settings }}
            {{- if $value }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- $overridden := dict }}
            {{- range .Values.extraEnv }}{{ $_ := set $overridden .name true }}{{ end }}
            {{- range include "startline.historyEnv" . | fromYamlArray }}
            {{- if not (hasKey $overridden .name) }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            {{- if .Values.webhook.enabled }}
            - {name: webhook, containerPort: 8080, protocol: TCP}
            {{- end }}
            - {name: ops, containerPort: 9090, protocol: TCP}
          # The ops port responds only after the controller has reached the API server, which may be slow.
          startupProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 3
          {{- if .Values.webhook.enabled }}
          # GitHub never retries a delivery, so keep the port open until proxies have stopped sending to it.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          {{- end }}
          volumeMounts:
            {{- concat $credentials.mounts (.Values.extraVolumeMounts | default list) | toYaml | nindent 12 }}
            {{- if $hasTls }}
            - {name: tls, mountPath: /etc/startline/tls, readOnly: true}
            {{- end }}
            {{- if $hasCa }}
            - {name: ca, mountPath: /etc/startline/ca, readOnly: true}
            {{- end }}
            {{- if (.Values.history).caSecretName }}
            - {name: history-ca, mountPath: /etc/startline/history-ca, readOnly: true}
            {{- end }}
        {{- if include "startline.dashboardUrl" . }}
        - {{- include "startline.signInContainer" . | nindent 10 }}
        {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        {{- concat $credentials.volumes (.Values.extraVolumes | default list) | toYaml | nindent 8 }}
        {{- if include "startline.dashboardUrl" . }}
        - {name: no-token, emptyDir: {}}
        {{- end }}
        {{- if $hasTls }}
        - name: tls
          secret: {secretName: {{ quote .Values.webhook.tlsSecretName }}}
        {{- end }}
        {{- if $hasCa }}
        - name: ca
          {{- if $ca.secretName }}
          secret:
            secretName: {{ quote $ca.secretName }}
          {{- else }}
          configMap:
            name: {{ quote $ca.configMap }}
          {{- end }}
            items: [{key: {{ quote $ca.key }}, path: ca.crt}]
        {{- end }}
        {{- with (.Values.history).caSecretName }}
        - name: history-ca
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
