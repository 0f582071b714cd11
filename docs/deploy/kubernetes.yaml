# Three nodes, each on a machine of its own. The Secret named runnel must exist first.
apiVersion: v1
kind: Service
metadata:
  name: runnel-nodes
spec:
  clusterIP: None
  # No node is ready until they have found each other.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: runnel}
  ports:
    - {name: cluster, port: 7672}
---
apiVersion: v1
kind: Service
metadata:
  name: runnel
spec:
  selector: {app.kubernetes.io/name: runnel}
  ports:
    - {name: amqp, port: 5672}
    - {name: http, port: 15672}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: runnel
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: runnel}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: runnel
spec:
  serviceName: runnel-nodes
  replicas: 3
  # Founding waits for every node, so they must start together. Updates still go one at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: runnel}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runnel}
    spec:
      # Otherwise the Services above would set variables that begin with RUNNEL_.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: runnel}
      containers:
        - name: runnel
          image: runnel:latest # Name the registry that you pushed it to.
          env:
            - name: RUNNEL_NODE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: RUNNEL_CLUSTER
              value: runnel-0=runnel-0.runnel-nodes:7672,runnel-1=runnel-1.runnel-nodes:7672,runnel-2=runnel-2.runnel-nodes:7672
            - name: RUNNEL_CLUSTER_ADDR
              value: ":7672"
          envFrom:
            - secretRef: {name: runnel}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: http, containerPort: 15672}
            - {name: cluster, containerPort: 7672}
          # These run in the container, so they need no client certificate.
          startupProbe:
            exec: {command: [/runnel, probe, live]}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            exec: {command: [/runnel, probe, live]}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            exec: {command: [/runnel, probe, ready]}
            timeoutSeconds: 5
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/runnel}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
