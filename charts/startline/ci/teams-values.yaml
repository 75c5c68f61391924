# A second team with its own namespace and credential. Only that namespace gets the RBAC rules for Kubernetes modes.
image: {repository: registry.example.com/startline}
networkPolicy: {blockMetadata: true}
credentials:
  data: {secretName: data-github, url: "https://github.com/acme-data", namespaces: [data-runners]}
pools:
  startline:
    spec:
      github: {url: "https://github.com/acme"}
      schedules: [{start: "0 8 * * 1-5", end: "0 18 * * 1-5", timeZone: Europe/Berlin, minRunners: 5}]
  notebooks:
    namespace: data-runners
    createNamespace: true
    spec:
      github: {url: "https://github.com/acme-data", credentials: data}
      containerMode: {type: kubernetes-novolume}
history:
  postgresql: {enabled: true, passwordSecretName: history-password}
prices: {cpu: 0.04, memory: 0.005}
