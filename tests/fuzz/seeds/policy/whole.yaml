version: 1
models:
  main: {api: anthropic, url: "https://gateway.example.org/v1", key: {command: [./key, show]}, ca: ca.pem}
proxy: {url: "http://proxy.example.org:3128", key: {file: login}, except: [.example.test]}
defaults: &usual
  models: [main]
  limits: {wall_time: 1h30m, memory: 2 GB, cpus: 0.5, requests: none}
roles:
  other: {<<: *usual, nested: true, gate: none}
  patching:
    capability: build
    isolation: container
    read: [/opt/corpus]
    hide: ["secrets/**"]
    env: {CC: clang}
    network:
      - "*.example.org:80"
      - {host: tracker.example.org, methods: [GET], paths: ["/issues/**"],
         credential: {header: Authorization, format: "Bearer {}", key: {env: TOKEN}}}
      - {host: staging.example.test, port: 8080, address: "::1"}
    ports: [{from: sandbox, port: 5432, to: 15432, address: 10.0.0.5}, {from: host, port: 8080}]
    instructions: |
      Prefer the smallest fix.
audit: {syslog: true, signing_key: ~/key}
