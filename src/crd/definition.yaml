apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: runnerpools.startline.dev
spec:
  group: startline.dev
  scope: Namespaced
  names:
    kind: RunnerPool
    listKind: RunnerPoolList
    plural: runnerpools
    singular: runnerpool
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Waiting, type: integer, jsonPath: .status.waiting}
        - {name: Starting, type: integer, jsonPath: .status.starting}
        - {name: Idle, type: integer, jsonPath: .status.idle}
        - {name: Busy, type: integer, jsonPath: .status.busy}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            A RunnerPool gives each GitHub Actions job that names it in `runs-on` a fresh runner pod, in the pool's
            namespace. The annotation `startline.dev/drain: "true"` stops its intake and lets its jobs finish.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
              message: metadata.name must be a DNS label, which is at most 63 lower-case letters, digits and hyphens
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Where runners register, how many there may be, and what their pods look like.
              type: object
              required: [github]
              x-kubernetes-validations:
                - rule: self.minRunners <= self.maxRunners
                  fieldPath: .minRunners
                  message: must not exceed maxRunners, which defaults to 100
              properties:
                github:
                  description: Where runners register. Only `credentials` can be changed later.
                  type: object
                  required: [url]
                  x-kubernetes-validations:
                    - rule: has(self.scaleSetName) == has(oldSelf.scaleSetName)
                      fieldPath: .scaleSetName
                      message: cannot be added or removed; create a new pool and delete this one
                  properties:
                    url:
                      description: >-
                        The web address of an organisation, a repository or an enterprise, on github.com, *.ghe.com or
                        GitHub Enterprise Server. For example https://github.com/acme.
                      type: string
                      maxLength: 512
                      x-kubernetes-validations:
                        - rule: self.matches('^(?i)https?://[^/@?# ]+(/[a-z0-9_.-]+){1,2}/*$')
                          message: must be https://HOST/ORG, https://HOST/OWNER/REPO or https://HOST/enterprises/SLUG
                        - rule: self == oldSelf
                          message: cannot be changed; create a new pool and delete this one
                    credentials:
                      description: The name of a folder under the controller's `--credentials`.
                      type: string
                      default: default
                      maxLength: 253
                      x-kubernetes-validations:
                        - rule: self.matches('^[A-Za-z0-9][A-Za-z0-9_.-]*$')
                          message: must be the name of a folder under --credentials, not a path
                    runnerGroup:
                      description: The runner group, which decides the repositories that may use the pool.
                      type: string
                      default: Default
                      minLength: 1
                      maxLength: 255
                      x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: cannot be changed; create a new pool and delete this one
                    scaleSetName:
                      description: >-
                        The scale set's name at GitHub. Defaults to the pool's name, or to POOL-CLUSTER where the
                        controller runs with `--cluster`.
                      type: string
                      minLength: 1
                      maxLength: 63
                      x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: cannot be changed; create a new pool and delete this one
                labels:
                  description: Labels that jobs may ask for in `runs-on`, besides the pool's name. Letter case is ignored.
                  type: array
                  maxItems: 99
                  items:
                    type: string
                    minLength: 1
                    maxLength: 255
                    x-kubernetes-validations:
                      - rule: "!self.contains(',')"
                        message: must be one label, with no comma
                minRunners:
                  description: How many idle runners are kept ready, besides those that run jobs.
                  type: integer
                  default: 0
                  minimum: 0
                  maximum: 100000
                maxRunners:
                  description: The most runners at one time, whether starting, idle or busy.
                  type: integer
                  default: 100
                  minimum: 0
                  maximum: 100000
                idleTimeout:
                  description: How long a surplus runner is kept, such as 90s, 2m or 1h30m. At most 365d.
                  type: string
                  default: 2m
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                      message: must be a duration such as 90s, 2m, 1h30m or 7d
                startTimeout:
                  description: A runner that is not online after this long is replaced. From 1s to 365d.
                  type: string
                  default: 30m
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: self.matches('[1-9]') && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                      message: must be a duration above zero, such as 90s, 2m, 1h30m or 7d
                template:
                  description: >-
                    A pod template (see `kubectl explain podtemplate.template`), passed through whole. The container
                    named `runner` runs the job. Startline adds only what is missing: that container, the stock runner
                    image and its command. The pod gets no service account token unless the template names an account
                    or asks for one.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                containerMode:
                  description: How jobs run containers. With none, `container:`, `services:` and Docker actions fail.
                  type: object
                  required: [type]
                  properties:
                    type:
                      description: >-
                        `dind` gives each runner a privileged Docker daemon. `kubernetes` and `kubernetes-novolume` run
                        a job's containers as a pod of their own, with and without a shared work volume.
                      type: string
                      enum: [dind, kubernetes, kubernetes-novolume]
                    image:
                      description: For `dind`, the daemon's image. Defaults to docker:dind.
                      type: string
                    resources:
                      description: For `dind`, the daemon's requests and limits, which cover the containers that it runs.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    registryMirror:
                      description: For `dind`, the URL of a mirror of Docker Hub.
                      type: string
                    mtu:
                      description: For `dind`, the MTU of Docker's networks. Set it where the pods' own is under 1500.
                      type: integer
                      minimum: 68
                      maximum: 65535
                    extraArgs:
                      description: For `dind`, more arguments for dockerd.
                      type: array
                      items: {type: string}
                    env:
                      description: For `dind`, more variables for the daemon.
                      type: array
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    volumeMounts:
                      description: For `dind`, more mounts for the daemon, of the template's volumes or of caches.
                      type: array
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    workVolumeClaim:
                      description: >-
                        For `kubernetes`, the PersistentVolumeClaim spec of the volume that a runner shares with its job
                        pod. Defaults to 10Gi, ReadWriteOnce, in the default storage class.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    jobPodTemplate:
                      description: >-
                        For both Kubernetes modes, a pod template that the container hooks merge into each job pod. The
                        container named `$job` stands for the job's own.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                caches:
                  description: >-
                    Volumes that outlive runners. Each runner borrows one claim of each cache. Every repository that the
                    pool serves can read and change what is in them.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    required: [name]
                    properties:
                      name:
                        description: >-
                          The name of the volume, for the template's `volumeMounts`. In `dind` mode, `docker` is mounted
                          at the daemon's /var/lib/docker.
                        type: string
                      claim:
                        description: A PersistentVolumeClaim spec. Defaults to 10Gi, ReadWriteOnce, in the default class.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      keepFor:
                        description: A claim that no runner has used for this long is deleted. At most 365d.
                        type: string
                        default: 7d
                        maxLength: 32
                        x-kubernetes-validations:
                          - rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                            message: must be a duration such as 90s, 2m, 1h30m or 7d
                schedules:
                  description: Times at which `minRunners` differs. Where several are in force, the first decides.
                  type: array
                  maxItems: 50
                  items:
                    type: object
                    required: [minRunners]
                    properties:
                      start:
                        description: A cron line of five fields that opens the window, such as `0 8 * * 1-5`.
                        type: string
                      end:
                        description: A cron line that closes it.
                        type: string
                      timeZone:
                        description: The IANA time zone of both lines, such as Europe/Berlin. Defaults to UTC.
                        type: string
                      from:
                        description: The schedule does not apply before this time, such as 2027-01-04T00:00:00+01:00.
                        type: string
                      until:
                        description: Nor from this time on. With no `start` and `end`, it applies all the time between.
                        type: string
                      minRunners:
                        description: How many idle runners are kept ready meanwhile.
                        type: integer
                        minimum: 0
                        maximum: 100000
                proxy:
                  description: A proxy for the runner and its Docker daemon. The controller has settings of its own.
                  type: object
                  properties:
                    http:
                      description: The proxy for http addresses.
                      type: object
                      required: [url]
                      properties:
                        url:
                          description: Such as http://proxy.example:3128, with no password in it.
                          type: string
                        credentialSecretRef:
                          description: A Secret in the pool's namespace with the keys `username` and `password`.
                          type: string
                    https:
                      description: The proxy for https addresses.
                      type: object
                      required: [url]
                      properties:
                        url:
                          description: Such as http://proxy.example:3128, with no password in it.
                          type: string
                        credentialSecretRef:
                          description: A Secret in the pool's namespace with the keys `username` and `password`.
                          type: string
                    noProxy:
                      description: Hosts and domains that are reached directly.
                      type: array
                      items: {type: string}
                caBundle:
                  description: Private certificate authorities for the runner and its Docker daemon to trust.
                  type: object
                  required: [configMap]
                  properties:
                    configMap:
                      description: A ConfigMap in the pool's namespace.
                      type: string
                    key:
                      description: Its key that holds the certificates, in PEM. Defaults to ca.crt.
                      type: string
                    directory:
                      description: Where the runner gets the file. Defaults to /usr/local/share/ca-certificates.
                      type: string
            status:
              description: What the controller last saw.
              type: object
              properties:
                observedGeneration:
                  description: The generation of the spec that this status describes.
                  type: integer
                  format: int64
                waiting:
                  description: Jobs that wait for a runner.
                  type: integer
                starting:
                  description: Runners that are not online yet.
                  type: integer
                idle:
                  description: Runners that wait for a job.
                  type: integer
                busy:
                  description: Runners that run a job.
                  type: integer
                conditions:
                  description: >-
                    `Ready` says whether the pool can run jobs and, if not, why and what to do. `Warning` is present
                    while something is amiss that does not stop jobs.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", "Unknown"]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
