# A cluster with house rules: a mirror, secrets from a CSI driver, its own DNS, and alerts that are routed by team.
image: {registry: mirror.example.com, repository: platform/startline}
commonAnnotations: {example.com/owner: platform}
credentials:
  default:
    volume:
      csi: {driver: secrets-store.csi.k8s.io, readOnly: true, volumeAttributes: {secretProviderClass: github}}
    url: https://github.com/acme
    namespaces: [startline-runners, payments]
caBundle: {secretName: company-ca}
history: {secretName: history-database, caSecretName: company-ca, retention: 90d}
extraNamespaces:
  - {name: payments, labels: {example.com/team: payments}}
webhook: {tlsSecretName: startline-tls}
service:
  type: LoadBalancer
  labels: {example.com/exposure: public}
  loadBalancerClass: example.com/balancer
  externalTrafficPolicy: Local
dnsPolicy: None
dnsConfig: {nameservers: [192.0.2.53], options: [{name: ndots, value: "1"}]}
envFrom: [{secretRef: {name: proxy}}]
extraVolumes: [{name: tunnel, secret: {secretName: tunnel}}]
extraContainers:
  - name: tunnel
    image: mirror.example.com/platform/tunnel:1
    volumeMounts: [{name: tunnel, mountPath: /etc/tunnel}]
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
serviceMonitor:
  enabled: true
  relabelings: [{targetLabel: cluster, replacement: east}]
alerts:
  enabled: true
  ruleLabels: {team: platform}
  rules:
    StartlineCountTooLow: {enabled: false}
    StartlineJobWaiting: {labels: {severity: critical}}
extraObjects:
  - |
    apiVersion: v1
    kind: ResourceQuota
    metadata: {name: runners, namespace: "{{ .Release.Namespace }}-runners"}
    spec: {hard: {pods: "200"}}
