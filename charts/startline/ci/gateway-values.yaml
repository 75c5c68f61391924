# Webhooks through the Gateway API, with a NetworkPolicy and monitoring by the Prometheus Operator.
image: {repository: registry.example.com/startline}
httpRoute:
  enabled: true
  host: ci.example.com
  parentRefs: [{name: public, namespace: gateways, sectionName: https}]
networkPolicy:
  enabled: true
  webhookFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: gateways}}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 443, protocol: TCP}, {port: 6443, protocol: TCP}]
log: {format: json}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
alerts: {enabled: true, labels: {release: prometheus}}
grafanaDashboard: {enabled: true}
