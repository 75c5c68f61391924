# The dashboard for developers, behind GitHub's sign-in, with history that lasts.
image: {repository: registry.example.com/startline}
history: {secretName: history-database}
dashboard:
  host: builds.example.com
  signIn:
    enabled: true
    secretName: startline-sign-in
    github: {org: acme}
  ingress: {enabled: true, tlsSecretName: builds-tls}
