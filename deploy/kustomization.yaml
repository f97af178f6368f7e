# Three NATS servers, two orchestrators, and workers that KEDA scales. After ./credentials:
#   kubectl apply -k .
# These manifests pass their schemas, but have not run on a cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hopwise

resources:
  - kubernetes/namespace.yaml
  - kubernetes/nats.yaml
  - kubernetes/orchestrator.yaml
  - kubernetes/worker.yaml

# Push the two images, and name them here.
images:
  - { name: hopwise-orchestrator, newName: registry.example/hopwise-orchestrator, newTag: 0.1.0 }
  - { name: hopwise-worker, newName: registry.example/hopwise-worker, newTag: 0.1.0 }

configMapGenerator:
  - { name: nats, files: [nats/server.conf, nats/cluster.conf, nats/supervise] }
  - { name: nats-env, envs: [nats/server.env] }
  - { name: worker, files: [worker.yaml] }

secretGenerator:
  - { name: nats, files: [secrets/users.conf, secrets/routes.conf] }
  - { name: orchestrator, envs: [secrets/orchestrator.env] }
  - { name: worker, envs: [secrets/worker.env, secrets/models.env] }
