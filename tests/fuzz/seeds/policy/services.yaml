version: 1
services:
  db: {command: [redis-server], ready: {port: 6379, timeout: 5s}, roles: [default]}
  llm: {command: ./serve, env: {A: b}, directory: sub, ready: {http: "http://localhost:8000/health"}}
  other: {command: [a], ready: {command: test -e b}}
models:
  local: {api: openai, service: llm, url: "http://127.0.0.1:8000/v1"}
defaults: {models: [local]}
