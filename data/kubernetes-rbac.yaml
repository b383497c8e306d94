# All that `cordon flow --on kubernetes` needs, in one namespace. Its pods get no rights at all.
#
#     kubectl apply --namespace NAMESPACE -f kubernetes-rbac.yaml
#     kubectl create rolebinding cordon --namespace NAMESPACE --role cordon --user YOU
#
# Whoever may create a Job in a namespace can have it read every Secret there, so give cordon a namespace of its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cordon
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create]}
  # Only to say why a pod did not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
