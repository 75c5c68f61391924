# Gives `helm install` and `helm uninstall` an object for the fake ARC controller to act on.
apiVersion: v2
name: fake-arc
version: 0.14.2
