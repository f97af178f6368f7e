# The worker configuration for Compose and Kubernetes. Keys go in secrets/models.env, and are named here as
# variables. While this file lists no models, HOPWISE_MODEL serves every model name.

# Each queue must also be named in the arguments of deploy/credentials.
queues: [default]

# Too low leaves tasks waiting while models think. Too high puts more calls at risk in a crash.
concurrency: 64
