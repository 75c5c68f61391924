apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: runnerpools.startline.dev
spec:
  group: startline.dev
  names:
    kind: RunnerPool
    listKind: RunnerPoolList
    plural: runnerpools
    singular: runnerpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.starting
      name: Starting
      type: integer
    - jsonPath: .status.idle
      name: Idle
      type: integer
    - jsonPath: .status.busy
      name: Busy
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="QueueUnknown")].status
      name: Queue-Unknown
      type: string
    - jsonPath: .spec.maxRunners
      name: Max
      type: integer
    - jsonPath: .status.conditions[?(@.type=="UpToDate")].status
      name: Up-To-Date
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "A RunnerPool gives each GitHub Actions job that names it in `runs-on` a fresh runner pod, in the pool's namespace. With the annotation `startline.dev/drain: \"true\"`, it takes no new jobs and lets running ones finish."
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Where runners register, how many there may be, and what their pods look like.
            properties:
              acceptRisks:
                description: >-
                  Risks to run with, in place of their safe behaviour. `ForkPullRequests` lets
                  forks' pull requests run. `SharedCache` shares the caches between repositories and
                  forks. `SharedNamespace` lets jobs in a Kubernetes mode reach the other pools in
                  the namespace, and the nodes. `SharedLabels` lets other pools take jobs that ask
                  for this pool's name.
                items:
                  enum:
                  - ForkPullRequests
                  - SharedCache
                  - SharedNamespace
                  - SharedLabels
                  type: string
                maxItems: 16
                type: array
              allow:
                description: >-
                  The jobs that the pool may run. Any other job that GitHub gives it fails before
                  its first step.
                properties:
                  events:
                    description: >-
                      Patterns for the event that started the run, such as `push` or
                      `workflow_dispatch`. `*` matches any text.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 100
                    minItems: 1
                    type: array
                  refs:
                    description: >-
                      Patterns for the full Git ref, such as `refs/heads/main` or `refs/tags/v*`. `*`
                      matches any text without a slash, and `**` any text. Letter case counts. With
                      this set, an event that always runs on the default branch, such as
                      `pull_request_target`, `issue_comment` or `workflow_run`, passes only if `events` has its full
                      name.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 100
                    minItems: 1
                    type: array
                  repositories:
                    description: >-
                      Patterns for `OWNER/REPO`, such as `acme/shop` or `acme/*`. `*` matches any
                      text without a slash. Letter case is ignored.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 100
                    minItems: 1
                    type: array
                  workflows:
                    description: >-
                      Patterns for `OWNER/REPO/FILE`, such as `acme/shop/deploy.yml`, where FILE is
                      in `.github/workflows`. `*` matches any text without a slash. Letter case counts
                      only in FILE. A job of a reusable workflow counts as its caller's. Any branch can
                      have a file of that name, so set `refs` too.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 100
                    minItems: 1
                    type: array
                type: object
              caBundle:
                description: Private certificate authorities for the runner and its Docker daemon to trust.
                properties:
                  configMap:
                    description: The name of a ConfigMap in the pool's namespace.
                    type: string
                  directory:
                    description: >-
                      The directory in which the runner gets the file. Defaults to
                      /usr/local/share/ca-certificates.
                    type: string
                  key:
                    description: The ConfigMap's key that holds the certificates, in PEM. Defaults to ca.crt.
                    type: string
                required:
                - configMap
                type: object
              caches:
                description: >-
                  Volumes that outlive runners. Each runner is assigned one PVC of each cache. A
                  pool that can serve several repositories gets them only if it accepts the risk
                  `SharedCache`.
                items:
                  properties:
                    claim:
                      description: >-
                        The spec of the cache's PVCs. Defaults to 10Gi, ReadWriteOnce, in the default
                        storage class.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    keepFor:
                      default: 7d
                      description: A PVC that no runner has used for this long is deleted. At most 365d.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration such as 90s, 2m, 1h30m or 7d
                        rule: >-
                          self != '' &&
                          self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                    name:
                      description: >-
                        The name of the volume, for the template's `volumeMounts`. In `dind` mode, a
                        cache named `docker` is mounted at the daemon's /var/lib/docker.
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              containerMode:
                description: >-
                  How jobs run containers. If it is not set, `container:`, `services:` and Docker
                  actions fail.
                properties:
                  env:
                    description: For `dind`, extra environment variables for the daemon.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraArgs:
                    description: For `dind`, extra arguments for dockerd.
                    items:
                      type: string
                    type: array
                  image:
                    description: For `dind`, the daemon's image. Defaults to docker:dind.
                    type: string
                  jobPodTemplate:
                    description: >-
                      For both Kubernetes modes, a pod template that the container hooks merge into
                      each job pod. The container named `$job` is merged into the job's own container.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  mtu:
                    description: >-
                      For `dind`, the MTU of Docker's networks. With Docker's own image, it defaults
                      to the pod's, up to 1500.
                    maximum: 65535
                    minimum: 68
                    type: integer
                  registryMirror:
                    description: For `dind`, the URL of a Docker Hub mirror.
                    type: string
                  resources:
                    description: >-
                      For `dind`, the daemon's requests and limits, which also cover the containers
                      that it runs.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type:
                    description: "`dind` gives each runner a privileged Docker daemon. `kubernetes` runs a job's containers in a separate pod that shares a work volume with the runner. `kubernetes-novolume` does the same, but copies the files instead."
                    enum:
                    - dind
                    - kubernetes
                    - kubernetes-novolume
                    type: string
                  volumeMounts:
                    description: >-
                      For `dind`, extra volume mounts for the daemon. They may name the template's
                      volumes or caches.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  workVolumeClaim:
                    description: >-
                      For `kubernetes`, the PVC spec of the volume that a runner shares with its job
                      pod. Defaults to 10Gi, ReadWriteOnce, in the default storage class.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - type
                type: object
              github:
                description: >-
                  Where runners register. Only `credentials` and `runnerGroup` can be changed
                  later.
                properties:
                  credentials:
                    default: default
                    description: "Which GitHub credential to use: the name of a directory under the controller's `--credentials`."
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of a folder under --credentials, not a path
                      rule: self.matches('^[A-Za-z0-9][A-Za-z0-9_.-]*$')
                  runnerGroup:
                    default: Default
                    description: The runner group, which decides which repositories may use the pool.
                    maxLength: 255
                    minLength: 1
                    type: string
                  scaleSetName:
                    description: >-
                      The scale set's name at GitHub. Defaults to the pool's name, or to POOL-CLUSTER
                      if the controller runs with `--cluster`.
                    maxLength: 63
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: cannot be changed; create a new pool and delete this one
                      rule: self == oldSelf
                  url:
                    description: >-
                      The URL of an organisation, a repository or an enterprise, on github.com,
                      *.ghe.com or GitHub Enterprise Server. For example `https://github.com/acme`.
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be https://HOST/ORG, https://HOST/OWNER/REPO or
                        https://HOST/enterprises/SLUG
                      rule: self.matches('^(?i)https?://[^/@?# ]+(/[a-z0-9_.-]+){1,2}/*$')
                    - message: cannot be changed; create a new pool and delete this one
                      rule: self == oldSelf
                required:
                - url
                type: object
                x-kubernetes-validations:
                - fieldPath: .scaleSetName
                  message: cannot be added or removed; create a new pool and delete this one
                  rule: has(self.scaleSetName) == has(oldSelf.scaleSetName)
              idleTimeout:
                default: 2m
                description: >-
                  How long an idle runner beyond `minRunners` is kept, such as 90s, 2m or 1h30m.
                  At most 365d.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 2m, 1h30m or 7d
                  rule: >-
                    self != '' &&
                    self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
              labels:
                description: >-
                  Labels that jobs may ask for in `runs-on`, besides the pool's name. Letter case
                  is ignored.
                items:
                  maxLength: 255
                  minLength: 1
                  type: string
                  x-kubernetes-validations:
                  - message: must be one label, with no comma
                    rule: "!self.contains(',')"
                maxItems: 99
                type: array
              maxRunners:
                default: 100
                description: The maximum number of runners, whether starting, idle or busy.
                maximum: 100000
                minimum: 0
                type: integer
              minRunners:
                default: 0
                description: How many idle runners to keep ready, in addition to those that are running jobs.
                maximum: 100000
                minimum: 0
                type: integer
              prewarm:
                description: >-
                  Starts runners ahead of the jobs that can be seen coming, beyond `minRunners`.
                  It is off unless set.
                properties:
                  maxWarm:
                    default: 20
                    description: The most runners that the forecast may keep starting or idle.
                    maximum: 100000
                    minimum: 0
                    type: integer
                  targetWait:
                    default: 15s
                    description: >-
                      The mean time from queued to started to aim for. A shorter one costs more idle
                      time.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 2m, 1h30m or 7d
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                type: object
              prices:
                additionalProperties:
                  format: double
                  type: number
                description: "What an hour of a core, a GiB or a unit costs in this pool, such as `{cpu: 0.012}`. Reports use these in place of the controller's `--prices` for the same resources."
                type: object
              priority:
                description: >-
                  Where a quota is short, pools with a higher priority get room first. The
                  default is 0, and it may be negative. It is not the pod's priority, and no running job
                  is ever stopped for it.
                format: int32
                type: integer
              proxy:
                description: >-
                  A proxy for the runner and its Docker daemon. The controller's own proxy is
                  configured separately.
                properties:
                  http:
                    description: The proxy for http URLs.
                    properties:
                      credentialSecretRef:
                        description: >-
                          The name of a Secret in the pool's namespace with the keys `username` and
                          `password`.
                        type: string
                      url:
                        description: >-
                          The proxy's URL, such as `http://proxy.example:3128`. It must not contain a
                          user name or password.
                        type: string
                    required:
                    - url
                    type: object
                  https:
                    description: The proxy for https URLs.
                    properties:
                      credentialSecretRef:
                        description: >-
                          The name of a Secret in the pool's namespace with the keys `username` and
                          `password`.
                        type: string
                      url:
                        description: >-
                          The proxy's URL, such as `http://proxy.example:3128`. It must not contain a
                          user name or password.
                        type: string
                    required:
                    - url
                    type: object
                  noProxy:
                    description: Hosts and domains to reach without the proxy.
                    items:
                      type: string
                    type: array
                type: object
              rerun:
                description: >-
                  Runs a job again if the cluster took its runner away, as when a spot node is
                  reclaimed. It is off unless set, and needs a credential that may write to Actions.
                properties:
                  attempts:
                    default: 1
                    description: How often one job is re-run.
                    maximum: 10
                    minimum: 1
                    type: integer
                  causes:
                    default:
                    - NodeLost
                    - Preempted
                    - Evicted
                    description: The causes of a loss that lead to a re-run.
                    items:
                      enum:
                      - NodeLost
                      - Preempted
                      - Evicted
                      - Deleted
                      - OutOfMemory
                      - RunnerCrashed
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  workflows:
                    description: >-
                      Patterns for the workflows that are safe to repeat, as `OWNER/REPO/FILE`, such
                      as `acme/*/ci.yml`. `*` matches any text without a slash. Letter case counts only
                      in FILE. A job of a reusable workflow counts as its caller's.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 100
                    minItems: 1
                    type: array
                required:
                - workflows
                type: object
              rollout:
                description: >-
                  How an edit of the pod reaches the runners. The last template that worked
                  serves until the new one has brought a runner online.
                properties:
                  fallback:
                    description: "If false, the last good template is not used: idle runners are replaced at once, and a bad edit stops the pool. Set it with an edit that takes a right away. The default is true."
                    type: boolean
                  percent:
                    default: 100
                    description: >-
                      The share of new runners that get the newest template. The others get the last
                      one that worked at 100.
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
              schedules:
                description: >-
                  Periods in which `minRunners` has another value. If several are active, the
                  first one in the list applies.
                items:
                  properties:
                    end:
                      description: A five-field cron expression for when it stops being active.
                      type: string
                    from:
                      description: The schedule does not apply before this time, such as 2027-01-04T00:00:00+01:00.
                      type: string
                    minRunners:
                      description: How many idle runners to keep ready while the schedule is active.
                      maximum: 100000
                      minimum: 0
                      type: integer
                    start:
                      description: >-
                        A five-field cron expression for when the schedule becomes active, such as `0 8
                        * * 1-5`.
                      type: string
                    timeZone:
                      description: The IANA time zone of `start` and `end`, such as Europe/Berlin. Defaults to UTC.
                      type: string
                    until:
                      description: >-
                        The schedule does not apply from this time on. Without `start` and `end`, it is
                        active for the whole time between `from` and `until`.
                      type: string
                  required:
                  - minRunners
                  type: object
                maxItems: 50
                type: array
              startTimeout:
                default: 30m
                description: A runner that is not online after this long is replaced. From 1s to 365d.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero, such as 90s, 2m, 1h30m or 7d
                  rule: >-
                    self.matches('[1-9]') &&
                    self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
              template:
                description: "The template for runner pods (see `kubectl explain podtemplate.template`). The container named `runner` runs the job. Startline keeps every field and adds only what is missing: that container, the stock runner image and its command. The pod gets no ServiceAccount token unless the template names a ServiceAccount or sets `automountServiceAccountToken`."
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - github
            type: object
            x-kubernetes-validations:
            - fieldPath: .minRunners
              message: must not exceed maxRunners, which defaults to 100
              rule: self.minRunners <= self.maxRunners
          status:
            description: What the controller last observed.
            properties:
              busy:
                description: Runners that are running a job.
                type: integer
              conditions:
                description: "`Ready` says whether the pool can run jobs and, if not, why and what to do. `Warning` is present while there is a problem that does not stop jobs; if there are several, its message gives each one's reason. `QueueUnknown` is present while the pool is saturated and no webhook reports the jobs behind it, so that `waiting` leaves them out. `WaitingForCapacity` is present while the pool wants a runner that a quota has no room for. `UpToDate` is true once the newest template has brought a runner online."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              idle:
                description: Runners that are waiting for a job.
                type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              revisions:
                description: The revisions of the pod that get new runners or still have some.
                items:
                  description: >-
                    The runners of one revision of the pod. The totals count from when the current
                    leader took over.
                  properties:
                    failedStarts:
                      default: 0
                      description: Its pods that were refused, or that did not bring their runner online.
                      minimum: 0
                      type: integer
                    image:
                      default: ""
                      description: The image of the container `runner`.
                      type: string
                    jobsCancelled:
                      default: 0
                      minimum: 0
                      type: integer
                    jobsFailed:
                      default: 0
                      minimum: 0
                      type: integer
                    jobsSucceeded:
                      default: 0
                      minimum: 0
                      type: integer
                    percent:
                      default: 0
                      description: The share of new runners that get this revision.
                      maximum: 255
                      minimum: 0
                      type: integer
                    revision:
                      default: ""
                      description: The value of its pods' annotation `startline.dev/revision`.
                      type: string
                    runners:
                      default: 0
                      description: Its runners now, whether starting, idle or busy.
                      minimum: 0
                      type: integer
                  type: object
                type: array
              risks:
                description: >-
                  The risks that apply to the pool, whether or not `spec.acceptRisks` accepts
                  them.
                items:
                  description: A risk that applies to a pool.
                  properties:
                    accepted:
                      description: Whether `acceptRisks` names it. If not, its safe behaviour is in force.
                      type: boolean
                    fix:
                      description: The safer set-up and, unless the risk is accepted already, how to accept it.
                      type: string
                    message:
                      description: Why it applies, and what happens as a result.
                      type: string
                    name:
                      enum:
                      - ForkPullRequests
                      - SharedCache
                      - SharedNamespace
                      - SharedLabels
                      type: string
                  required:
                  - accepted
                  - fix
                  - message
                  - name
                  type: object
                type: array
              starting:
                description: Runners that are not online yet.
                type: integer
              waiting:
                description: Jobs that are waiting for a runner.
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must be a DNS label, which is at most 63 lower-case letters,
            digits and hyphens
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
