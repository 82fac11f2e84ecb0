# One daemon on every node. docs/launchers.md explains the image, the secret and the jobs' pods.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: colld
value: 1000000000
description: Evicting colld breaks every job on its node.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: colld
spec:
  selector:
    matchLabels: {app: colld}
  # Replacing a daemon breaks the groups on its node, so an operator picks the moment.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app: colld}
    spec:
      priorityClassName: colld
      # GPU nodes are often tainted. Add any other taint that your jobs tolerate.
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      # Remove this line where there are no GPUs, or where NVIDIA's runtime is the default.
      runtimeClassName: nvidia
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # Lets the daemon watch its clients' processes, and name them in errors.
      hostPID: true
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      containers:
        - name: colld
          image: colld:0.1.0
          command: [colld]
          args:
            - --socket=/run/colld/colld.sock
            - --state-dir=/run/colld
            - --listen=$(NODE_IP)
            - --tls-ca=/etc/colld/tls/ca.pem
            - --tls-crl=/etc/colld/tls/ca.crl
            - --tls-cert=/etc/colld/tls/$(NODE_NAME).pem
            - --tls-key=/etc/colld/tls/$(NODE_NAME).key
            - --drain-timeout=30s
          env:
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # It sees every GPU and requests none, so that they all stay free for jobs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          ports:
            - {name: control, containerPort: 7470}
            - {name: data, containerPort: 7471}
          readinessProbe:
            exec: {command: [collctl, status]}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/colld}
            - {name: tls, mountPath: /etc/colld/tls, readOnly: true}
      volumes:
        - name: socket
          hostPath: {path: /run/colld, type: DirectoryOrCreate}
        - name: tls
          secret: {secretName: colld-tls, defaultMode: 256}
