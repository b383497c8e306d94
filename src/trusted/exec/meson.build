sources = files(
  'attach.c',
  'call.c',
  'call_rules.c',
  'caller.c',
  'copy.c',
  'exec.c',
  'exec_relay.c',
  'run_socket.c',
  'session_streams.c',
)
