// A Kubernetes pod, imitated with namespaces. The network is the host's.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { chmodSync, mkdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { LAUNCHER_PATH } from '../support/cli.js';
import { outcomeOf } from '../support/servers/processes.js';
import { ROOT } from './markdown.js';

export const CAN_RUN_PODS = spawnSync('unshare', ['--mount', '--pid', '--uts', '--fork', 'true']).status === 0;

export interface Container {
  name: string;
  command?: string[];
  args?: string[];
  env?: { name: string; value: string }[];
  volumeMounts: { name: string; mountPath: string; readOnly?: boolean }[];
  securityContext?: { readOnlyRootFilesystem?: boolean };
}

export interface PodSpec {
  securityContext: { runAsUser: number; runAsGroup: number; fsGroup: number };
  volumes: { name: string; emptyDir?: object; secret?: { secretName: string; defaultMode?: number } }[];
  initContainers: Container[];
  containers: Container[];
}

export interface PodOptions {
  /** A new directory, for all that ends with the pod. */
  dir: string;
  host: string;
  /** The directory of each persistent volume, by its name. */
  claims: Record<string, string>;
  /** The files of each Secret, by its name. */
  secrets: Record<string, Record<string, string>>;
  /** The image's PostgreSQL programs, variables, and the script that is given a container's `args`. */
  image: { bin: string; env: Record<string, string>; entrypoint: string };
}

/** Takes a root, a host name, `uid gid fsGroup`, how to mount the root, and `source target mode` up to a `--`. */
const BOOT = `set -e
root=$1 ids=$3 mode=$4
mount -t tmpfs -o mode=755 tmpfs "$root"
echo "$2" >/proc/sys/kernel/hostname
shift 4
cd "$root"
mkdir -p proc dev var/tmp tmp run
chmod 1777 tmp var/tmp
ln -s /run var/run
for top in bin sbin lib lib64; do [ ! -e /$top ] || ln -s "$(realpath /$top)" $top; done
mount -t proc proc proc
touch dev/null dev/urandom
for device in dev/*; do mount --bind "/$device" "$device"; done
mkdir dev/shm
mount -t tmpfs tmpfs dev/shm
while [ "$1" != -- ]; do
  mount --mkdir --bind -o "$3" "$1" ".$(echo "$2" | sed 's|^/var/run/|/run/|')"
  shift 3
done
mount -o "remount,$mode" "$root"
exec chroot . setpriv $ids "$@"`;

export type Pod = ReturnType<typeof newPod>;

export function newPod(spec: PodSpec, { dir, host, claims, secrets, image }: PodOptions) {
  const { runAsUser, runAsGroup, fsGroup } = spec.securityContext;
  const root = join(dir, 'root');
  mkdirSync(root);
  const volumes = { ...claims };
  for (const { name, secret } of spec.volumes) {
    volumes[name] = join(dir, `volume-${name}`);
    mkdirSync(volumes[name]);
    if (secret) project(volumes[name], secrets[secret.secretName], secret.defaultMode ?? 0o644);
    else chmodSync(volumes[name], 0o777);
  }
  for (const [name, path] of Object.entries(volumes)) {
    const access = spec.volumes.some((volume) => volume.name === name && volume.secret) ? 'rX' : 'rwX';
    const giveToGroup = 'chgrp -hR "$1" "$2" && chmod -R "ug+$3" "$2" && find "$2" -type d -exec chmod g+s {} +';
    execFileSync('sh', ['-c', giveToGroup, 'sh', String(fsGroup), path, access]);
  }
  const installed = [ROOT, realpathSync(join(ROOT, 'node_modules')), dirname(image.bin), dirname(process.execPath)];
  const layers = ['/usr', '/etc', '/sys', ...installed.filter((path) => !path.startsWith('/usr/'))];
  const PATH = [dirname(LAUNCHER_PATH), image.bin, dirname(process.execPath), '/usr/sbin:/usr/bin'].join(':');
  const running = new Set<{ kill(): Promise<unknown> }>();

  /** Starts a container, or another like it, whose command is PID 1. */
  function start(name: string, changes: Partial<Container> = {}) {
    const container = { ...[...spec.initContainers, ...spec.containers].find((one) => one.name === name), ...changes };
    const variables = Object.fromEntries(container.env.map((one) => [one.name, one.value]));
    const env = { PATH, HOME: '/', COLUMNS: '100000', ...image.env, ...variables };
    const mounts = [
      ...layers.map((path) => [path, path, 'ro']),
      ...container.volumeMounts.map((one) => [volumes[one.name], one.mountPath, one.readOnly ? 'ro' : 'rw']),
    ];
    const ids = `--reuid=${runAsUser} --regid=${runAsGroup} --groups=${fsGroup} --no-new-privs`;
    const mode = container.securityContext?.readOnlyRootFilesystem ? 'ro' : 'rw';
    const command = [...(container.command ?? ['sh', '-ec', image.entrypoint, 'sh']), ...(container.args ?? [])];
    const namespaces = ['--mount', '--pid', '--uts', '--fork', '--kill-child'];
    const boot = ['sh', '-c', BOOT, 'sh', root, host, ids, mode, ...mounts.flat(), '--', ...command];
    const child = spawn('unshare', [...namespaces, ...boot], { env });
    child.stdin.end();
    let log = '';
    const ended = outcomeOf(child).then(({ status, stdout, stderr }) => {
      running.delete(handle);
      return { status, stdout, stderr };
    });
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (log += text));
    const handle = {
      ended,
      log: () => log,
      /** Signals PID 1 from outside, as the kubelet does, and waits for the container's end. */
      kill(signal: NodeJS.Signals = 'SIGKILL') {
        if (child.exitCode !== null || child.signalCode !== null) return ended;
        const first = Number.parseInt(readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8'), 10);
        if (first) process.kill(first, signal);
        else child.kill('SIGKILL');
        return ended;
      },
    };
    running.add(handle);
    return handle;
  }

  return { volumes, start, lose: () => Promise.all([...running].map((container) => container.kill())) };
}

/** Each file is root's, and a link through `..data`, which is a link too. */
function project(dir: string, files: Record<string, string>, mode: number) {
  mkdirSync(join(dir, '..2026_01_01'));
  symlinkSync('..2026_01_01', join(dir, '..data'));
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(join(dir, '..data', name), text, { mode });
    symlinkSync(`..data/${name}`, join(dir, name));
  }
}
