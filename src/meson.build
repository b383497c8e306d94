includes = include_directories('.')

seccomp_rules = executable(
  'seccomp-rules',
  'confine/seccomp_rules.c',
  c_args: '-D_GNU_SOURCE',
  dependencies: dependency('libseccomp', native: true),
  native: true,
)
seccomp_filters = custom_target(output: 'seccomp_filters.h', command: seccomp_rules, capture: true)

# What init shares with the other programs. It needs no library.
shared_sources = files(
  'base/buf.c',
  'base/clock.c',
  'base/error.c',
  'base/fd.c',
  'base/mem.c',
  'base/message.c',
  'base/text.c',
  'init/protocol.c',
)

core_sources = shared_sources + files(
  'base/digest.c',
  'base/dir.c',
  'base/json.c',
  'base/path.c',
  'base/process.c',
  'base/release.c',
  'base/units.c',
  'confine/landlock.c',
  'confine/privilege.c',
  'confine/seccomp.c',
  'container/cgroup.c',
  'container/container.c',
  'container/enter.c',
  'container/etc.c',
  'container/hierarchy.c',
  'container/layout.c',
  'container/restriction.c',
  'container/rootfs.c',
  'container/toolchain.c',
  'container/views.c',
  'gate/apply.c',
  'gate/diff.c',
  'gate/out.c',
  'gate/review.c',
  'policy/api.c',
  'policy/ceiling.c',
  'policy/document.c',
  'policy/fields.c',
  'policy/flags.c',
  'policy/host.c',
  'policy/key.c',
  'policy/limits.c',
  'policy/policy.c',
  'policy/profile.c',
  'policy/role.c',
  'policy/rule.c',
  'policy/schema.c',
  'policy/schema_files.c',
  'policy/schema_network.c',
  'policy/schema_role.c',
  'policy/settings.c',
  'policy/starter.c',
  'policy/trust.c',
  'policy/url.c',
  'record/audit.c',
  'record/collector.c',
  'record/index.c',
  'record/live.c',
  'record/record.c',
  'record/signing.c',
  'record/state.c',
  'record/verify.c',
  'run/briefing.c',
  'run/census.c',
  'run/console.c',
  'run/detach.c',
  'run/disk.c',
  'run/ending.c',
  'run/escape.c',
  'run/exec.c',
  'run/gateway.c',
  'run/gc.c',
  'run/halt.c',
  'run/handover.c',
  'run/kill.c',
  'run/launch.c',
  'run/meter.c',
  'run/plan.c',
  'run/pump.c',
  'run/queue.c',
  'run/readiness.c',
  'run/report.c',
  'run/routes.c',
  'run/run.c',
  'run/settle.c',
  'run/sight.c',
  'run/supervise.c',
  'run/traffic.c',
  'workspace/capture.c',
  'workspace/changeset.c',
  'workspace/contents.c',
  'workspace/gitconfig.c',
  'workspace/inventory.c',
  'workspace/mask.c',
  'workspace/project.c',
  'workspace/restore.c',
  'workspace/scan.c',
  'workspace/secrets.c',
  'workspace/stage.c',
  'workspace/tree.c',
)

libraries = [dependency('threads')]
static_libraries = [dependency('threads')]
foreach name : ['jansson', 'libsodium', 'yaml-0.1']
  libraries += dependency(name)
  static_libraries += dependency(name, static: true)
endforeach

headers = []
foreach library : libraries
  headers += library.partial_dependency(compile_args: true)
endforeach
core_library = static_library('core', core_sources, seccomp_filters, dependencies: headers)
core = declare_dependency(link_with: core_library, include_directories: includes, dependencies: libraries)

proxy_sources = files(
  'proxy/account.c',
  'proxy/client.c',
  'proxy/config.c',
  'proxy/egress/authority.c',
  'proxy/egress/egress.c',
  'proxy/egress/hello.c',
  'proxy/egress/tunnel.c',
  'proxy/http/message.c',
  'proxy/http/scrub.c',
  'proxy/model/route.c',
  'proxy/net/dial.c',
  'proxy/net/pool.c',
  'proxy/net/resolve.c',
  'proxy/net/stream.c',
  'proxy/net/task.c',
  'proxy/net/tls.c',
  'proxy/relay.c',
)
proxy_libraries = [core, dependency('libevent_core'), dependency('openssl', version: '>= 3.0')]
proxy = declare_dependency(
  link_with: static_library('proxy', proxy_sources, dependencies: proxy_libraries),
  dependencies: proxy_libraries,
)

cli_sources = files(
  'cli/apply.c',
  'cli/arguments.c',
  'cli/diff.c',
  'cli/discard.c',
  'cli/doctor.c',
  'cli/exec.c',
  'cli/explain.c',
  'cli/gc.c',
  'cli/halt.c',
  'cli/init.c',
  'cli/kill.c',
  'cli/layers.c',
  'cli/log.c',
  'cli/main.c',
  'cli/out.c',
  'cli/ps.c',
  'cli/run.c',
  'cli/show.c',
  'cli/trust.c',
  'cli/verify.c',
)
init_sources = shared_sources + files('init/job.c', 'init/main.c')
proxy_main = files('proxy/main.c')
diff_main = files('diff/main.c')
