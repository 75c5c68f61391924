{{- if include "startline.dashboardUrl" . }}
{{- $dashboard := .Values.dashboard }}
{{- $name := printf "%s-dashboard" (include "startline.fullname" .) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "startline.metadata" (list . "dashboard") | nindent 2 }}
spec:
  selector: {{- include "startline.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: dashboard, port: 80, targetPort: dashboard, protocol: TCP, appProtocol: http}
{{- if ($dashboard.ingress).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "startline.metadata" (list . "dashboard" $dashboard.ingress) | nindent 2 }}
spec:
  {{- include "startline.fields" (dict "ingressClassName" $dashboard.ingress.className) | nindent 2 }}
  tls:
    - hosts: [{{ quote $dashboard.host }}]
      {{- include "startline.fields" (dict "secretName" $dashboard.ingress.tlsSecretName) | nindent 6 }}
  rules:
    - host: {{ quote $dashboard.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ $name }}
                port: {name: dashboard}
{{- end }}
{{- if ($dashboard.httpRoute).enabled }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "startline.metadata" (list . "dashboard" $dashboard.httpRoute) | nindent 2 }}
spec:
  hostnames: [{{ quote $dashboard.host }}]
  parentRefs:
    {{- range $dashboard.httpRoute.parentRefs }}
    {{- mergeOverwrite (dict "group" "gateway.networking.k8s.io" "kind" "Gateway") . | list | toYaml | nindent 4 }}
    {{- end }}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /}
      backendRefs:
        - {group: "", kind: Service, name: {{ $name }}, port: 80, weight: 1}
{{- end }}
{{- end }}
