import { writevSync } from 'node:fs';
import { constants } from 'node:os';
import { hasCode } from '../common/errors.js';
import { nativeFuse, succeeded } from './native.js';
import { decodeRequest, OPCODES, type Request, replyHeader, WRITE_BYTES_MAX } from './wire.js';

const { EIO, ENOSYS } = constants.errno;
const NOTHING = Buffer.alloc(0);
const HEADERS_BYTES_MAX = 4096;
const UNANSWERED: readonly number[] = [OPCODES.forget, OPCODES.batchForget];

/** The body of a reply, or nothing, for plain success. A system error is passed on, and any other is EIO. */
type Handler = (request: Request) => unknown;
export type Operations = Readonly<Record<keyof typeof OPCODES, Handler>>;

const idleBuffers: Buffer[] = [];

/** For the reply to a read, after which it is used again. */
export function readBuffer(bytes: number): Buffer {
  const idle = idleBuffers.pop();
  return (idle && idle.length >= bytes ? idle : Buffer.allocUnsafeSlow(Math.max(bytes, WRITE_BYTES_MAX))).subarray(
    0,
    bytes,
  );
}

/** Answers a mount's requests for as long as this thread lives. To any other the kernel has an answer of its own. */
export function serveDevice(device: number, operations: Operations, onUnmounted: () => void): void {
  const handlers = new Map<number, Handler>(
    Object.entries(OPCODES).map(([name, opcode]) => [opcode, operations[name as keyof Operations].bind(operations)]),
  );
  const buffer = Buffer.allocUnsafeSlow(WRITE_BYTES_MAX + HEADERS_BYTES_MAX);

  function reply({ opcode, unique }: Request, errno: number, body: Buffer = NOTHING): void {
    if (UNANSWERED.includes(opcode)) return;
    try {
      writevSync(device, [replyHeader(unique, errno, body.length), body]);
    } catch (error) {
      // Nobody waits for it any more.
      if (!hasCode(error, 'ENOENT', 'ENODEV')) throw error;
    }
    if (opcode === OPCODES.read && errno === 0) idleBuffers.push(Buffer.from(body.buffer));
  }

  async function answer(request: Request): Promise<void> {
    const handler = handlers.get(request.opcode);
    if (!handler) return reply(request, ENOSYS);
    let body: unknown;
    try {
      body = await handler(request);
    } catch (error) {
      return reply(request, -((error as NodeJS.ErrnoException).errno ?? -EIO));
    }
    reply(request, 0, Buffer.isBuffer(body) ? body : NOTHING);
  }

  const onRequest = (bytes: number): unknown =>
    bytes > 0 ? answer(decodeRequest(buffer.subarray(0, bytes))) : onUnmounted();
  succeeded(nativeFuse().watchDevice(device, buffer, onRequest), 'poll');
}
