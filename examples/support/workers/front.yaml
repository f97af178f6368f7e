# Runs the supervisor, which reads what customers write and so holds none of the shop's tools.
queues: [default]
