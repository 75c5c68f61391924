apiVersion: v2
name: startline
description: Gives each GitHub Actions job a fresh runner pod on Kubernetes
type: application
version: 0.2.0
appVersion: 0.2.0
# The controller's `preStop` sleep needs 1.30. `doctor` checks for the same version.
kubeVersion: ">=1.30.0-0"
keywords: [github-actions, runners, autoscaler, ci]
