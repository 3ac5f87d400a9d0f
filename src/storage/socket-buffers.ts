import type { Agent } from 'node:http';
import type { Socket } from 'node:net';
import { noteTraffic } from '../host/loopback-traffic.js';

// Left alone, Node allocates every downloaded byte twice and frees it at some later collection. The page faults and
// the collections then cost several times as much CPU as the download.

const READ_BUFFER_BYTES = 256 * 1024;

/**
 * Makes an agent's sockets read into one buffer. TLS hands over 16 KiB at a time, and each trip through the HTTP parser
 * and its streams costs more than decrypting that much, so what arrives in one turn of the event loop goes together.
 */
export function withReusedReadBuffer<Pool extends Agent>(agent: Pool): Pool {
  // Two allocations would lie a few bytes apart within their pages, and some AMD CPUs then copy five times as slowly.
  const both = Buffer.allocUnsafeSlow(2 * READ_BUFFER_BYTES);
  const buffer = both.subarray(0, READ_BUFFER_BYTES);
  const batch = both.subarray(READ_BUFFER_BYTES);
  let batchBytes = 0;
  let batchOwner: Socket | undefined;
  // The parser copies what it keeps, so the batch is free again afterwards.
  const deliver = (): void => {
    const data = batch.subarray(0, batchBytes);
    batchBytes = 0;
    if (data.length === 0) return;
    noteTraffic(batchOwner, 'received', data.length);
    batchOwner?.emit('data', data);
  };

  const connect = agent.createConnection.bind(agent);
  agent.createConnection = (options, created): Socket => {
    const callback = (bytes: number): void => {
      if (batchOwner !== socket || batchBytes + bytes > batch.length) deliver();
      if (batchBytes === 0) setImmediate(deliver);
      batchOwner = socket;
      batchBytes += buffer.copy(batch, batchBytes, 0, bytes);
    };
    const socket = connect(Object.assign({ onread: { buffer, callback } }, options), created) as Socket;
    for (const ending of ['end', 'error', 'close']) socket.prependListener(ending, deliver);
    return socket;
  };
  return agent;
}
