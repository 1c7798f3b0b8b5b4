# The pods fill these, and applying them again leaves their data alone.
# Which pods vote, so that one with an empty volume does not found a second group.
apiVersion: v1
kind: ConfigMap
metadata: {name: bcsdns-group}
---
# The certificates of the peers.
apiVersion: v1
kind: Secret
metadata: {name: bcsdns-peers}
---
# The certificates of the mirrors, with which they can only follow.
apiVersion: v1
kind: Secret
metadata: {name: bcsdns-mirrors}
