apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
# The map's name changes with its content, so an edit of the team restarts the pod.
configMapGenerator:
  - name: cotal-pi-team
    files:
      - team.yaml
images:
  - name: cotal-pi
    newName: registry.example.com/cotal-pi # Where you pushed the image.
    newTag: 0.2.0
