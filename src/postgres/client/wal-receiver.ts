// The client's side of physical replication, without a slot. See "Streaming Replication Protocol" in PostgreSQL's manual.
import { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Client, ClientConfig } from 'pg';
import { untilAborted } from '../../common/async.js';
import { BackupError, hasCode, messageOf } from '../../common/errors.js';
import { formatLsn, parseLsn } from '../wal/lsn.js';
import { loadDriver, type Session } from './session.js';

const WAL_DATA = { type: 0x77, startAt: 1, serverEndAt: 9, bytes: 25 } as const;
const KEEPALIVE = { type: 0x6b, wantsReplyAt: 17 } as const;
const STATUS = { type: 0x72, writeAt: 1, flushAt: 9, timeAt: 25, bytes: 34 } as const;
const POSTGRES_EPOCH_MS = Date.UTC(2000, 0, 1);
const STATUS_INTERVAL_MS = 10_000;
/** A server that is shutting down asks again as soon as it has an answer that does not satisfy it. */
const REPLY_DELAY_MS = 10;
/** A server that sends messages of this size has more waiting. */
const FULL_MESSAGE_BYTES = 32 * 1024;

interface Wire {
  readonly stream: Duplex;
  on(event: 'copyData', listener: (message: { chunk: Buffer }) => void): void;
  once(event: 'replicationStart', listener: () => void): void;
  sendCopyFromChunk(chunk: Buffer): void;
}

export interface WalPosition {
  readonly timeline: number;
  readonly lsn: bigint;
}

interface Listener {
  /** How long small messages may be left to gather in the socket, since each read costs more than its WAL. */
  readonly gatherMs: number;
  onStart(): void;
  /** The next bytes, which are valid only during the call, and how much more the server has. */
  onWal(wal: Buffer, behindBytes: number): void;
}

export class WalReceiver {
  readonly #client: Client;
  readonly #signal: AbortSignal;
  #receivedLsn = 0n;
  /** While this is zero, the server never counts on this connection, whatever synchronous_standby_names says. */
  #flushedLsn = 0n;
  #isStreaming = false;

  /** Logs in as `session` did. The connection lasts until `signal` aborts. */
  static async open({ login }: Session, signal: AbortSignal): Promise<WalReceiver> {
    signal.throwIfAborted();
    // Any buffer of its own would let a paused socket go on reading.
    const socket = new Socket({ signal, highWaterMark: 1 } as object);
    const config = { ...login, replication: 'true', keepAlive: true, stream: () => socket };
    const client = new (loadDriver().Client)(config as ClientConfig).on('error', () => {}); // The query fails too.
    await untilAborted(client.connect(), signal).catch((error: unknown) => {
      throw refusal(error, login.user ?? '', login.host ?? '');
    });
    return new WalReceiver(client, signal);
  }

  private constructor(client: Client, signal: AbortSignal) {
    this.#client = client;
    this.#signal = signal;
  }

  /** How far the server has flushed. */
  async position(): Promise<WalPosition> {
    const [{ timeline, xlogpos } = {}] = await this.#command('IDENTIFY_SYSTEM');
    return { timeline: Number(timeline), lsn: parseLsn(String(xlogpos)) };
  }

  /** Resolves when the server ends the stream, as it does when it shuts down. */
  async receive({ timeline, lsn }: WalPosition, listener: Listener): Promise<void> {
    const wire = this.#wire;
    let [replying, gathering]: (NodeJS.Timeout | undefined)[] = [];
    const resume = (): void => {
      gathering = undefined;
      wire.stream.resume();
    };
    const take = (message: Buffer): void => {
      if (message[0] === KEEPALIVE.type && message[KEEPALIVE.wantsReplyAt])
        replying = replying?.refresh() ?? setTimeout(() => this.#report(), REPLY_DELAY_MS);
      if (message[0] !== WAL_DATA.type) return;
      if (message.readBigUInt64BE(WAL_DATA.startAt) !== this.#receivedLsn)
        throw new Error(`the server's WAL does not go on at ${formatLsn(this.#receivedLsn)}`);
      const wal = message.subarray(WAL_DATA.bytes);
      this.#receivedLsn += BigInt(wal.length);
      const behindBytes = Number(message.readBigUInt64BE(WAL_DATA.serverEndAt) - this.#receivedLsn);
      listener.onWal(wal, behindBytes);
      if (wal.length >= FULL_MESSAGE_BYTES || behindBytes > 0) {
        clearTimeout(gathering);
        if (gathering) resume();
      } else if (listener.gatherMs > 0 && !gathering) {
        gathering = setTimeout(resume, listener.gatherMs);
        // What is in the socket already is read first.
        setImmediate(() => gathering && wire.stream.pause());
      }
    };
    const guarded =
      <Message>(step: (message: Message) => void) =>
      (message: Message): void => {
        try {
          if (!this.#signal.aborted && !wire.stream.destroyed) step(message);
        } catch (error) {
          wire.stream.destroy(error as Error);
        }
      };
    this.#receivedLsn = lsn;
    const start = guarded<void>(() => {
      this.#isStreaming = true;
      listener.onStart();
    });
    wire.once('replicationStart', start);
    wire.on(
      'copyData',
      guarded(({ chunk }) => take(chunk)),
    );
    const reporting = setInterval(() => this.#report(), STATUS_INTERVAL_MS);
    try {
      await this.#command(`START_REPLICATION PHYSICAL ${formatLsn(lsn)} TIMELINE ${timeline}`);
    } finally {
      this.#isStreaming = false;
      for (const timer of [replying, gathering, reporting]) clearTimeout(timer);
    }
  }

  /** Tells the server that commits up to `lsn` may be acknowledged. */
  confirm(lsn: bigint): void {
    if (lsn <= this.#flushedLsn) return;
    this.#flushedLsn = lsn;
    this.#report();
  }

  get #wire(): Wire {
    return this.#client.connection as unknown as Wire;
  }

  #report(): void {
    if (!this.#isStreaming) return;
    const status = Buffer.alloc(STATUS.bytes);
    status[0] = STATUS.type;
    // Under synchronous_commit = remote_write, the server acknowledges a commit on this figure.
    status.writeBigUInt64BE(this.#flushedLsn || this.#receivedLsn, STATUS.writeAt);
    status.writeBigUInt64BE(this.#flushedLsn, STATUS.flushAt);
    status.writeBigInt64BE(BigInt(Date.now() - POSTGRES_EPOCH_MS) * 1000n, STATUS.timeAt);
    this.#wire.sendCopyFromChunk(status);
  }

  async #command(command: string): Promise<Record<string, unknown>[]> {
    try {
      return (await untilAborted(this.#client.query(command), this.#signal)).rows;
    } catch (error) {
      throw new BackupError('POSTGRES_CONNECTION', `the stream of WAL ended: ${messageOf(error)}`, {
        hint: "look in the server's log",
        cause: error,
      });
    }
  }
}

function refusal(cause: unknown, user: string, host: string): BackupError {
  const message = `cannot connect to PostgreSQL for replication as ${user}: ${messageOf(cause)}`;
  const role = `"${user.replaceAll('"', '""')}"`;
  const line = host.startsWith('/')
    ? `local replication ${role} peer`
    : `host replication ${role} samehost scram-sha-256`;
  if (hasCode(cause, '53300'))
    return new BackupError('POSTGRES_SETTING', message, { hint: 'raise max_wal_senders and restart', cause });
  if (!hasCode(cause, '28000', '28P01', '42501'))
    return new BackupError('POSTGRES_CONNECTION', message, { hint: "look in the server's log", cause });
  const hint = hasCode(cause, '42501')
    ? `have a superuser run: ALTER ROLE ${role} REPLICATION;`
    : `add a line such as \`${line}\` to pg_hba.conf, and reload the server`;
  return new BackupError('POSTGRES_PRIVILEGE', message, { hint, cause });
}
