// Root mounts by the system call. Any other user has the setuid program of libfuse do it.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, closeSync, constants, openSync } from 'node:fs';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { BackupError, hasCode, messageOf } from '../common/errors.js';
import { encodePath } from '../common/paths.js';
import { listMounts } from '../linux/mounts.js';
import { nativeFuse, succeeded } from './native.js';

const DEVICE = '/dev/fuse';
const NAME = 'direct-backup';
const HELPER = 'fusermount3';
const IN_CONTAINER = 'start a container with --device /dev/fuse --cap-add SYS_ADMIN';
const WITHOUT_FUSE = '`direct-backup restore` needs no FUSE';

interface MountOptions {
  readonly isReadOnly: boolean;
  /** Root lets in whom the files' modes let in. Otherwise only the user who mounts can enter. */
  readonly admitsOthers: boolean;
}

/** Fails early where no mount can succeed. */
export function requireFuse(): void {
  try {
    accessSync(DEVICE, constants.R_OK | constants.W_OK);
  } catch (error) {
    throw hasCode(error, 'ENOENT')
      ? unavailable(`this host has no ${DEVICE}`, `run \`modprobe fuse\`, or ${IN_CONTAINER}`)
      : unavailable(`this user may not open ${DEVICE}`, 'run it as root, or give that device its usual mode, 0666');
  }
}

/** Returns the device from which the mount's requests are read. Once that is closed, every use of the mount fails. */
export async function mountFuse(point: string, { isReadOnly, admitsOthers }: MountOptions): Promise<number> {
  if (process.geteuid?.() !== 0) return mountByHelper(point, isReadOnly);
  let device: number | undefined;
  try {
    device = openSync(DEVICE, 'r+');
    const access = admitsOthers ? ',allow_other,default_permissions' : '';
    const options = `fd=${device},rootmode=40000,user_id=0,group_id=${process.getegid?.()}${access}`;
    succeeded(nativeFuse().mountFuse(encodePath(point), NAME, options, isReadOnly), 'mount');
    return device;
  } catch (error) {
    if (device !== undefined) closeSync(device);
    throw unavailable(`cannot mount ${point} (${messageOf(error)})`, `check that root may mount here; ${IN_CONTAINER}`);
  }
}

/** At once, even if it is in use. */
export async function unmount(point: string): Promise<void> {
  if (!ownMountPoints().includes(point)) return;
  if (process.geteuid?.() === 0) succeeded(nativeFuse().unmount(encodePath(point)), `umount ${point}`);
  else await runHelper(['-u', '-z', '--', point]);
}

/** Where any direct-backup has a mount, live or abandoned. */
export function ownMountPoints(): string[] {
  return listMounts().flatMap(({ type, point }) => (type === `fuse.${NAME}` ? point : []));
}

async function mountByHelper(point: string, isReadOnly: boolean): Promise<number> {
  const pair = new Int32Array(2);
  succeeded(nativeFuse().socketPair(new Uint8Array(pair.buffer)), 'socketpair');
  try {
    const options = `${isReadOnly ? 'ro' : 'rw'},nosuid,nodev,fsname=${NAME},subtype=${NAME}`;
    await runHelper(['-o', options, '--', point], pair[1]);
    return succeeded(nativeFuse().receiveDescriptor(pair[0] as number), 'recvmsg');
  } finally {
    for (const socket of pair) closeSync(socket);
  }
}

async function runHelper(args: readonly string[], socket?: number): Promise<void> {
  const env = { ...process.env, _FUSE_COMMFD: '3' };
  // Detached, so that a Ctrl-C reaches us alone.
  const child = spawn(HELPER, args, { env, detached: true, stdio: ['ignore', 'ignore', 'pipe', socket ?? 'ignore'] });
  const [[code], said] = await Promise.all([once(child, 'close'), text(child.stderr as Readable)]).catch(() => {
    throw unavailable(`${HELPER} cannot be run`, 'install the package fuse3, or run it as root');
  });
  if (code !== 0) throw unavailable(said.trim(), 'run it as root, or on a directory that this user owns');
}

function unavailable(why: string, hint: string): BackupError {
  return new BackupError('FUSE_UNAVAILABLE', `this needs FUSE, and ${why}`, { hint: `${hint}; ${WITHOUT_FUSE}` });
}
