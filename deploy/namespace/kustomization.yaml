# Apart from the base, or installing into kube-system would rename it and restrict that namespace's pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml]
