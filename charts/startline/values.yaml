## Image

image:
  # A registry to put in front of `image.repository`, such as a mirror.
  registry: ""
  # Required. The repository of the controller image that you built and pushed, without a tag.
  repository: ""
  # The controller image's tag. Defaults to the chart's appVersion.
  tag: ""
  # A digest that pins the controller image, as `sha256:…`.
  digest: ""
  # The controller image's `imagePullPolicy`.
  pullPolicy: IfNotPresent
# Secrets for pulling the controller image, each as `{name: …}`.
imagePullSecrets: []

## GitHub

# GitHub credentials, by name. A pool uses `default` unless its `github.credentials` names another. Set `default: null`
# to remove the default credential.
credentials:
  default:
    # The Secret that holds the credential, in the release's namespace. It can come from `startline setup` or from ARC.
    # Changes to the Secret need no restart.
    secretName: startline-github
    # The GitHub server's URL, for GHES and `*.ghe.com`, or an organisation's URL to restrict the credential to.
    # Overrides the file `github_url` in the Secret or the volume.
    url: ""
    # The namespaces whose pools may use the credential. Defaults to the file `namespaces` in the Secret or the volume,
    # or else to `runnerNamespace` and the namespaces that the credential's pools make with `createNamespace`.
    namespaces: []
    # Any volume source that holds the credential's files, such as `csi`, in place of `secretName`. The volume is
    # named `credential-NAME`, so a container of your own can fill an `emptyDir`.
    volume: {}
# This cluster's name, for when several clusters serve the same `runs-on` labels. Scale sets are then named POOL-NAME.
cluster: ""
# What the runners of all pools together may request, in every namespace, such as `{cpu: 200, memory: 800Gi}`.
quota: {}
proxy:
  # The controller's proxy for HTTPS URLs. For a proxy with a password, set HTTPS_PROXY from a Secret in `extraEnv`
  # instead.
  https: ""
  # The controller's proxy for HTTP URLs. For a proxy with a password, set HTTP_PROXY from a Secret in `extraEnv`
  # instead.
  http: ""
  # Hosts and domains that the controller reaches without the proxy. The Kubernetes API is always reached directly.
  noProxy: []
caBundle:
  # A ConfigMap in the release's namespace, with extra CA certificates that the controller trusts for GitHub. It is read
  # when a replica starts.
  configMap: ""
  # A Secret in the release's namespace, in place of `caBundle.configMap`.
  secretName: ""
  # The key in the ConfigMap or the Secret that holds the PEM certificates.
  key: ca.crt

## Pools

# RunnerPools to create, by name. Each may have `spec`, `namespace`, `createNamespace`, `labels`, `annotations` and
# [`extends`](install.md#families-of-pools), which names pools or bases to inherit from. The controller watches each pool's
# `namespace`. With `createNamespace: true` the chart creates it at the `baseline` Pod Security level, and an uninstall
# keeps it.
pools: {}
# What every pool in `pools` inherits first. It has the keys of a pool, except `extends`.
poolDefaults: {}
# Parts of pools, by name, such as a size or a kind of node. They have the keys of a pool, and exist only to be extended.
poolBases: {}
runnerNamespace:
  # The namespace for pools and their runner pods. Defaults to the release's namespace followed by `-runners`.
  name: ""
  # Whether the chart creates the runner namespace. An uninstall keeps it, because deleting it would kill running jobs.
  create: true
  # Labels for the runner namespace, such as a Pod Security level.
  labels: {}
  # Annotations for the runner namespace.
  annotations: {}
# More namespaces in which the controller watches pools, besides those that `pools` names. A plain name must exist
# already. For `{name: …, labels: …, annotations: …}`, the chart creates the namespace, at the `baseline` Pod Security level
# unless a label says otherwise, and an uninstall keeps it. Add each to the `namespaces` of the credentials that it may use.
extraNamespaces: []

## Webhooks

webhook:
  # Whether the controller receives webhooks. With `false`, there is no webhook Service or port, and jobs come from the
  # scale set alone.
  enabled: true
  # A `kubernetes.io/tls` Secret, to terminate TLS in the controller itself. A renewed certificate needs no restart. An
  # Ingress or Gateway in front must then be configured to use TLS to the backend.
  tlsSecretName: ""
service:
  # The webhook Service's type: `ClusterIP`, `NodePort` or `LoadBalancer`. Its port is 443 with `webhook.tlsSecretName`,
  # and otherwise 80.
  type: ClusterIP
  # More labels for the webhook Service.
  labels: {}
  # Annotations for the webhook Service.
  annotations: {}
  # The webhook Service's `loadBalancerClass`, if it is a `LoadBalancer`. Kubernetes does not let it be changed later.
  loadBalancerClass: ""
  # The webhook Service's `externalTrafficPolicy`, `Cluster` or `Local`, if it is a `LoadBalancer` or a `NodePort`.
  externalTrafficPolicy: ""
  # The CIDR ranges that may connect to the webhook Service, if it is a `LoadBalancer`.
  loadBalancerSourceRanges: []
ingress:
  # Whether to create an Ingress that routes `ingress.path`, and no other path, to the controller.
  enabled: false
  # The Ingress's host name. Required when `ingress.enabled` is true.
  host: ""
  # The path in the webhook's URL. The controller serves only `/webhook`, so any other needs your ingress controller's
  # annotation that rewrites it.
  path: /webhook
  # The path's type: `Exact`, `Prefix` or `ImplementationSpecific`.
  pathType: Exact
  # The Ingress's `ingressClassName`. Defaults to the cluster's default class.
  className: ""
  # The Secret with the TLS certificate for `ingress.host`. Without it, the ingress controller uses its own certificate.
  tlsSecretName: ""
  # Annotations for the Ingress, such as cert-manager's issuer.
  annotations: {}
httpRoute:
  # Whether to create a Gateway API HTTPRoute that routes `httpRoute.path`, and no other path, to the controller. The
  # Gateway then terminates TLS.
  enabled: false
  # The HTTPRoute's host name. Required when `httpRoute.enabled` is true.
  host: ""
  # The path in the webhook's URL. For any other than `/webhook`, the Gateway must support the filter `URLRewrite`.
  path: /webhook
  # The HTTPRoute's Gateways, each as `{name: …, namespace: …, sectionName: …}`. Required when `httpRoute.enabled` is
  # true.
  parentRefs: []
  # Annotations for the HTTPRoute.
  annotations: {}

## Dashboard for developers

dashboard:
  # The host name at which developers open the [dashboard](dashboard.md#share-it-with-developers). Required when
  # `dashboard.signIn.enabled` is true.
  host: ""
  signIn:
    # Whether to run oauth2-proxy beside each replica, behind the Service `NAME-dashboard`. Whoever may sign in sees every
    # repository's job names.
    enabled: false
    # A Secret in the release's namespace with the keys `client-id`, `client-secret` and `cookie-secret`. It is read when
    # a replica starts.
    secretName: ""
    github:
      # The GitHub organisation whose members may sign in. Set this or `dashboard.signIn.oidc.issuerUrl`.
      org: ""
      # The slugs of that organisation's teams whose members may sign in. Defaults to the whole organisation.
      teams: []
      # The GitHub server's URL, for GHES and `*.ghe.com`.
      url: ""
    oidc:
      # The issuer's URL of an OpenID Connect provider. It needs `emailDomains`, `groups` or both.
      issuerUrl: ""
      # The domains of the email addresses that may sign in.
      emailDomains: []
      # The groups, from the ID token's `groups` claim, whose members may sign in.
      groups: []
    # The image of oauth2-proxy.
    image: quay.io/oauth2-proxy/oauth2-proxy:v7.15.1
    # Its container's resource requests and limits.
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 128Mi}
    # More flags for oauth2-proxy, each as `--name=value`. Those that would let someone past the sign-in are refused.
    extraArgs: []
  ingress:
    # Whether to create an Ingress for `dashboard.host`. It needs `dashboard.signIn.enabled`.
    enabled: false
    # The Ingress's `ingressClassName`. Defaults to the cluster's default class.
    className: ""
    # The Secret with the TLS certificate for `dashboard.host`. Without it, the ingress controller uses its own certificate.
    tlsSecretName: ""
    # Annotations for the Ingress, such as cert-manager's issuer.
    annotations: {}
  httpRoute:
    # Whether to create a Gateway API HTTPRoute for `dashboard.host`. It needs `dashboard.signIn.enabled`, and a Gateway
    # that terminates TLS.
    enabled: false
    # The HTTPRoute's Gateways, each as `{name: …, namespace: …, sectionName: …}`.
    parentRefs: []
    # Annotations for the HTTPRoute.
    annotations: {}

## History

history:
  # A Secret in the release's namespace with the URL of a PostgreSQL database for the [history](history.md). With neither
  # this nor `history.postgresql.enabled`, history is kept in the leader's memory, and each new leader begins it anew.
  secretName: ""
  # The key in that Secret that holds the URL.
  key: url
  # How the database's TLS certificate is checked, unless the URL has an `sslmode`: `verify-full`, `verify-ca`, `require`
  # or `disable`.
  sslMode: verify-full
  # A Secret with the CA certificates for the database, under the key `ca.crt`. Public CAs need none.
  caSecretName: ""
  # How long a job is kept.
  retention: 400d
  postgresql:
    # Whether the chart runs a PostgreSQL of its own: one pod, with a PVC that an uninstall keeps.
    enabled: false
    # Its image. A new major version cannot read the old one's files, so dump and restore to change that.
    image: docker.io/library/postgres:18
    # The size of its PVC. A million jobs take about 1Gi.
    size: 5Gi
    # The StorageClass of its PVC. Defaults to the cluster's default class.
    storageClassName: ""
    # A Secret with its password under the key `password`. By default the chart makes one up and keeps it across upgrades.
    # Argo CD and `helm template` cannot keep it, so set this with those.
    passwordSecretName: ""
    # More NetworkPolicy peers that may connect to it, such as Grafana. Defaults to the controller alone.
    allowFrom: []
    # Its container's resource requests and limits.
    resources:
      requests: {cpu: 50m, memory: 256Mi}
      limits: {memory: 1Gi}
    # Its pod's `securityContext`. The image's user `postgres` has the id 999.
    podSecurityContext:
      runAsNonRoot: true
      runAsUser: 999
      runAsGroup: 999
      fsGroup: 999
      fsGroupChangePolicy: OnRootMismatch
      seccompProfile: {type: RuntimeDefault}
# What an hour of a core, a GiB or a unit costs, for reports, such as `{cpu: 0.04, memory: 0.005}`.
prices: {}

## RBAC, CRD upgrades and NetworkPolicy

rbac:
  # Whether the chart creates the controller's Roles and RoleBindings.
  create: true
  # Whether to grant the RBAC permissions for the Kubernetes container modes in every watched namespace. With `false`,
  # they are granted only where a pool in `pools` uses such a mode. They are never granted in the release's namespace.
  kubernetesModes: false
  # Which of Kubernetes' built-in roles get RunnerPools, through aggregated ClusterRoles: `edit`, `view` or `none`. With
  # `edit`, whoever may edit a watched namespace can register runners wherever its credentials reach. `auto` is `view`,
  # or `none` if `rbac.create` or `definition.upgrade` is false.
  aggregatedRoles: auto
serviceAccount:
  # Whether the chart creates the controller's ServiceAccount.
  create: true
  # The name of the controller's ServiceAccount. Defaults to the name of the chart's other objects.
  name: ""
  # Annotations for the controller's ServiceAccount.
  annotations: {}
definition:
  # Whether a hook Job updates the RunnerPool CRD before each install and upgrade. Helm itself never upgrades CRDs.
  upgrade: true
  # Labels for the CRD Job's pod, merged over `podLabels`. Use them, for example, to keep a service mesh's sidecar out.
  podLabels: {}
  # Annotations for the CRD Job's pod, merged over `podAnnotations`.
  podAnnotations: {}
networkPolicy:
  # Whether to create the ingress [NetworkPolicies](network-policies.md), which keep runners from the ops port and other
  # pods from runners. `auto` admits scrapers and service meshes, `true` only the peers listed here, and `false` creates
  # none.
  enabled: auto
  # The NetworkPolicy peers that may reach the webhook port. Defaults to all.
  webhookFrom: []
  # The NetworkPolicy peers that may reach the dashboard's sign-in proxy. Defaults to all.
  dashboardFrom: []
  # The NetworkPolicy peers that may scrape metrics. Defaults to every pod that runs no job, or with `enabled: true` to
  # none.
  metricsFrom: []
  # The NetworkPolicy peers that may reach every port of runners and job pods. Defaults to none.
  runnersFrom: []
  # NetworkPolicy egress rules for the controller. They must allow DNS, the API server, GitHub, and any database or
  # sign-in provider of your own. By default, egress is not restricted.
  egress: []
  # Whether to keep runners and job pods from the clouds' metadata services. The policy allows all other egress, so leave
  # it off if a NetworkPolicy of yours restricts the runners' egress, or if they use Workload Identity on GKE Dataplane V2.
  blockMetadata: false

## Monitoring

log:
  # The controller's log level: `error`, `warn`, `info` or `debug`.
  level: info
  # The controller's log format: `text` or `json`.
  format: text
serviceMonitor:
  # Whether to create a ServiceMonitor and a separate metrics Service, so that the Prometheus Operator scrapes each
  # replica.
  enabled: false
  # The ServiceMonitor's scrape interval.
  interval: 30s
  # Labels for the ServiceMonitor, to match your Prometheus's selector.
  labels: {}
  # The endpoint's `relabelings`, which change a target's labels before the scrape. The alerts merge replicas by ignoring
  # `instance` and `pod`, so add no other label that differs between them.
  relabelings: []
  # The endpoint's `metricRelabelings`, which change or drop series after the scrape.
  metricRelabelings: []
alerts:
  # Whether to create a PrometheusRule with the alert rules.
  enabled: false
  # Labels for the PrometheusRule, to match your Prometheus's selector.
  labels: {}
  # More labels for every alert, such as the team to route it to.
  ruleLabels: {}
  # Changes to single [alerts](monitoring.md#alert-runbook), by name. `{enabled: false}` leaves one out, and `{labels: …}` adds to
  # its labels or replaces its `severity`.
  rules: {}
grafanaDashboard:
  # Whether to create a ConfigMap with the Grafana dashboard.
  enabled: false
  # Labels for the dashboard's ConfigMap, by which Grafana's sidecar finds it.
  labels: {grafana_dashboard: "1"}
  # Annotations for the dashboard's ConfigMap, such as the Grafana folder.
  annotations: {}

## Controller pods

# The number of controller replicas. Every replica receives webhooks, and only the elected leader does the scaling.
replicas: 2
podDisruptionBudget:
  # Whether to create a PodDisruptionBudget (PDB), so that node drains evict one controller replica at a time.
  enabled: true
# The controller container's resource requests and limits.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}
# The controller pod's `securityContext`. The image runs as user 65532 by default.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
# The controller container's `securityContext`.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# The controller pod's PriorityClass. Choose one above the runners', so that they cannot crowd the controller out.
priorityClassName: ""
# The controller pod's `nodeSelector`.
nodeSelector: {kubernetes.io/os: linux}
# The controller pod's `tolerations`.
tolerations: []
# The controller pod's `affinity`. Replaces the default, which prefers to put replicas on different nodes.
affinity: {}
# The controller pod's `topologySpreadConstraints`. Replaces the default, which prefers to spread replicas over zones.
# The chart fills in a missing `labelSelector`.
topologySpreadConstraints: []
# The controller pod's `hostAliases`, which add entries to its `/etc/hosts`.
hostAliases: []
# The `dnsPolicy` of the controller's pods and the CRD Job's.
dnsPolicy: ""
# The `dnsConfig` of the controller's pods and the CRD Job's.
dnsConfig: {}
# More environment variables for the controller. Each flag of `startline serve` has one, such as
# `STARTLINE_REPAIR_INTERVAL`.
extraEnv: []
# The controller container's `envFrom`. A variable that the chart or `extraEnv` sets takes precedence.
envFrom: []
# More volumes for the controller's pods.
extraVolumes: []
# More volume mounts for the controller container.
extraVolumeMounts: []
# More containers for the controller's pods. They can reach the console, which listens on loopback.
extraContainers: []
# Init containers for the controller's pods.
initContainers: []
# More labels for the controller's pods.
podLabels: {}
# Annotations for the controller's pods.
podAnnotations: {}

## All objects

# More labels for every object that the chart creates, except `extraObjects`.
commonLabels: {}
# Annotations for every object that the chart creates, except `extraObjects`. Pods get `podAnnotations` instead.
commonAnnotations: {}
# More objects to install with the release. A map is used as it is, and a string is rendered as a Helm template.
extraObjects: []
# The name of the chart's objects. Defaults to the release's name, followed by `-startline` unless it already contains
# that word.
fullnameOverride: ""
