apiVersion: apps/v1
kind: Deployment
metadata: { name: orchestrator }
spec:
  # One is the leader and the other is a hot standby. More add no speed.
  replicas: 2
  selector: { matchLabels: { app: orchestrator } }
  template:
    metadata:
      labels: { app: orchestrator }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: { app: orchestrator } }
      containers:
        - name: orchestrator
          image: hopwise-orchestrator
          env:
            - { name: NATS_URL, value: "nats://nats-0.nats:4222,nats://nats-1.nats:4222,nats://nats-2.nats:4222" }
            # Three replicas of the 36 GiB that a server uses of its volume. No new run starts past 80%.
            - { name: HOPWISE_MAX_STORAGE_MIB, value: "110592" }
          envFrom: [{ secretRef: { name: orchestrator } }]
          ports: [{ name: http, containerPort: 9464 }]
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 5 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 6 }
          # Memory follows the number and size of the open runs.
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: orchestrator }
spec:
  minAvailable: 1
  selector: { matchLabels: { app: orchestrator } }
