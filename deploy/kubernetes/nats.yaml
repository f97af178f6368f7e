apiVersion: v1
kind: Service
metadata: { name: nats }
spec:
  clusterIP: None
  # The servers must find each other before any of them can be ready.
  publishNotReadyAddresses: true
  selector: { app: nats }
  ports:
    - { name: client, port: 4222 }
    - { name: cluster, port: 6222 }
    - { name: monitor, port: 8222 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: nats }
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: nats } }
  template:
    metadata: { labels: { app: nats } }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector: { matchLabels: { app: nats } }
      containers:
        - name: nats
          image: nats:2.15-alpine
          # Restarts a server that a full disk has disabled, which the liveness probe does not detect.
          command: [sh, /etc/nats/supervise, /data, nats-server]
          args: [--config, /etc/nats/cluster.conf]
          envFrom: [{ configMapRef: { name: nats-env } }]
          env:
            - { name: SERVER_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            # Under the limit below, so that Go collects garbage before the kernel steps in.
            - { name: GOMEMLIMIT, value: 1700MiB }
          ports:
            - { name: client, containerPort: 4222 }
            - { name: cluster, containerPort: 6222 }
            - { name: monitor, containerPort: 8222 }
          # A rolling restart waits here until this server's streams have caught up.
          startupProbe: { httpGet: { path: /healthz, port: monitor }, periodSeconds: 5, failureThreshold: 180 }
          readinessProbe: { httpGet: { path: "/healthz?js-server-only=true", port: monitor } }
          livenessProbe: { httpGet: { path: "/healthz?js-enabled-only=true", port: monitor }, periodSeconds: 30 }
          resources:
            requests: { cpu: 500m, memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /etc/nats }
      volumes:
        - name: config
          projected: { sources: [{ configMap: { name: nats } }, { secret: { name: nats } }] }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 50Gi } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: nats }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: nats } }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: nats }
spec:
  podSelector: { matchLabels: { app: nats } }
  ingress:
    - ports: [{ port: 4222 }]
    - ports: [{ port: 6222 }]
      from: [{ podSelector: { matchLabels: { app: nats } } }]
    # The monitoring port asks for no password.
    - ports: [{ port: 8222 }]
      from: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: keda } } }]
