# Three nodes that serve the folder zones: `docker compose up --build`, and then
# `dig @172.30.53.11 web.shop.svc.local.bcs.com`. NETWORK replaces the first three numbers.
x-image: &image
  image: ${IMAGE:-bcsdns:0.1.0}
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-node: &node
  <<: *image
  depends_on:
    certificates: {condition: service_completed_successfully}
  restart: unless-stopped
  sysctls: {net.ipv4.ip_unprivileged_port_start: 53}
  environment:
    BCSDNS_LISTEN: ":53"
    BCSDNS_HTTP: ":9153"
    BCSDNS_PEER_TLS_DIR: /tls
    BCSDNS_ZONES: /zones

services:
  certificates:
    <<: *image
    build: .
    command: certificates /tls
    network_mode: none
    volumes: ["tls:/tls"]
  a:
    <<: *node
    command: serve --node-id a --peer-listen ${NETWORK:-172.30.53}.11:7400
    networks: {dns: {ipv4_address: "${NETWORK:-172.30.53}.11"}}
    volumes: ["data-a:/data", "tls:/tls:ro", "./zones:/zones:ro"]
  b:
    <<: *node
    command: serve --node-id b --peer-listen ${NETWORK:-172.30.53}.12:7400 --join ${NETWORK:-172.30.53}.11:7400
    networks: {dns: {ipv4_address: "${NETWORK:-172.30.53}.12"}}
    volumes: ["data-b:/data", "tls:/tls:ro", "./zones:/zones:ro"]
  c:
    <<: *node
    command: serve --node-id c --peer-listen ${NETWORK:-172.30.53}.13:7400 --join ${NETWORK:-172.30.53}.11:7400
    networks: {dns: {ipv4_address: "${NETWORK:-172.30.53}.13"}}
    volumes: ["data-c:/data", "tls:/tls:ro", "./zones:/zones:ro"]

networks:
  dns:
    ipam:
      config: [subnet: "${NETWORK:-172.30.53}.0/24"]

volumes: {tls: {}, data-a: {}, data-b: {}, data-c: {}}
