import { getSystemErrorName } from 'node:util';
import { addon } from '../common/addon.js';

/** The calls of native/fuse.cc. Each returns a negated errno on failure. */
interface Calls {
  mountFuse(point: Uint8Array, name: string, options: string, isReadOnly: boolean): number;
  unmount(point: Uint8Array): number;
  socketPair(pair: Uint8Array): number;
  receiveDescriptor(socket: number): number;
  fallocate(fd: number, mode: number, offset: number, bytes: number): number;
  watchDevice(fd: number, buffer: Uint8Array, onRequest: (bytes: number) => void): number;
}

export const nativeFuse: () => Calls = addon;

/** Throws a negated errno as Node would. */
export function succeeded(result: number, syscall: string): number {
  if (result >= 0) return result;
  const code = getSystemErrorName(result);
  throw Object.assign(new Error(`${code}, ${syscall}`), { code, errno: result, syscall });
}
