// Compilers that link against glibc 2.28, whichever this host has. They come from conda-forge.
import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { successOf } from '../../test/support/servers/processes.js';
import { toolsDirectory } from '../../test/support/servers/tools.js';
import { installFromConda } from '../install.js';

export const OLDEST_GLIBC = '2.28';
const GCC = 15;

/** One architecture, by the name that each tool has for it. */
export interface Architecture {
  readonly node: 'x64' | 'arm64';
  readonly conda: string;
  readonly debian: string;
  readonly gnu: string;
}

export const X64: Architecture = { node: 'x64', conda: 'linux-64', debian: 'amd64', gnu: 'x86_64' };
export const ARM64: Architecture = { node: 'arm64', conda: 'linux-aarch64', debian: 'arm64', gnu: 'aarch64' };
export const ARCHITECTURES: readonly Architecture[] = [X64, ARM64];

export function ensureToolchain(): void {
  if (process.arch !== X64.node) throw new Error(`The packages are built on x64, and this host is ${process.arch}`);
  const compilers = ARCHITECTURES.flatMap(({ conda }) => [
    `gxx_impl_${conda}=${GCC}`,
    `sysroot_${conda}=${OLDEST_GLIBC}`,
  ]);
  if (existsSync(toolPath('patchelf'))) return;
  if (installFromConda(`toolchain-${GCC}`, [...compilers, 'patchelf', 'qemu-execve-aarch64'])) return;
  throw new Error('The cross compilers are missing: put micromamba on PATH, which installs them from conda-forge');
}

/** A program of the toolchain; with `target`, the one that works on that architecture's files. */
export function toolPath(name: string, target?: Architecture): string {
  return join(toolchain(), 'bin', target ? `${target.gnu}-conda-linux-gnu-${name}` : name);
}

/** A root directory with the oldest glibc. */
export function sysrootOf({ gnu }: Architecture): string {
  return join(toolchain(), `${gnu}-conda-linux-gnu/sysroot`);
}

/** What goes before a command, so that this host can run it. */
export function emulatorFor(target: Architecture): string[] {
  return target === X64 ? [] : [toolPath('qemu-execve-aarch64'), '-L', sysrootOf(target)];
}

/** Returns what the command printed. */
export async function run(
  [program = '', ...args]: readonly string[],
  { cwd, env }: { cwd?: string; env?: NodeJS.ProcessEnv } = {},
): Promise<string> {
  return (await successOf(spawn(program, args, { cwd, env: { ...process.env, ...env } }))).stdout;
}

function toolchain(): string {
  return join(toolsDirectory(), `toolchain-${GCC}`);
}
