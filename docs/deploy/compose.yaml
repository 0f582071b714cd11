# Three nodes on one machine, which shows how a cluster behaves but does not survive that machine.
name: runnel

x-node: &node
  # Each service names its own image, as builds that share a tag can collide.
  build:
    context: ../..
    dockerfile: docs/deploy/Dockerfile
  restart: unless-stopped
  read_only: true
  stop_grace_period: 30s
  ulimits:
    nofile: 131072
  environment:
    RUNNEL_CLUSTER: a=a:7672,b=b:7672,c=c:7672
    RUNNEL_CLUSTER_ADDR: ":7672"
    RUNNEL_CLUSTER_SECRET: ${RUNNEL_CLUSTER_SECRET:?give a secret of 32 characters or more}
    RUNNEL_DEFAULT_USER: admin
    RUNNEL_DEFAULT_PASS: ${RUNNEL_PASSWORD:?give the password of the user admin}

services:
  a:
    <<: *node
    command: [serve, --node, a]
    volumes: ["data-a:/var/lib/runnel"]
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
  b:
    <<: *node
    command: [serve, --node, b]
    volumes: ["data-b:/var/lib/runnel"]
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
  c:
    <<: *node
    command: [serve, --node, c]
    volumes: ["data-c:/var/lib/runnel"]
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]

# Compose would take a name of one letter for a Windows drive.
volumes:
  data-a:
  data-b:
  data-c:
