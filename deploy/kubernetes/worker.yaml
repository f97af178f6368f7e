# One fleet of workers. Copy this file for a fleet with other queues, tools or keys.
apiVersion: apps/v1
kind: Deployment
metadata: { name: worker }
spec:
  selector: { matchLabels: { app: worker } }
  template:
    metadata:
      labels: { app: worker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Makes the pod's pause container reap whatever a tool leaves behind.
      shareProcessNamespace: true
      # Keep it above your longest model or tool call. A drained worker exits at once.
      terminationGracePeriodSeconds: 900
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: hopwise-worker
          args: [--config, /etc/hopwise/worker.yaml]
          env:
            - { name: NATS_URL, value: "nats://nats-0.nats:4222,nats://nats-1.nats:4222,nats://nats-2.nats:4222" }
          envFrom: [{ secretRef: { name: worker } }]
          ports: [{ name: http, containerPort: 9464 }]
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 5 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 6 }
          # Command and MCP tools count against this too.
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/hopwise }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: worker } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: worker }
spec:
  maxUnavailable: 25%
  selector: { matchLabels: { app: worker } }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: worker }
spec:
  scaleTargetRef: { name: worker }
  minReplicaCount: 1
  maxReplicaCount: 20
  # One trigger for each queue in worker.yaml; the busiest decides.
  triggers:
    - type: nats-jetstream
      name: default
      metadata:
        natsServerMonitoringEndpoint: nats.hopwise.svc.cluster.local:8222
        account: HOPWISE
        stream: hopwise_TASKS
        consumer: default
        # Tasks waiting or running for each worker. Match its `concurrency`.
        lagThreshold: "64"
