apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: bcsdns
resources: [../../namespace, ../../base]
components: [../../components/pods]
