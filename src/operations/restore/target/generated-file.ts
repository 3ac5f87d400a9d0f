import { fileError } from '../../../common/errors.js';
import { ALIGNMENT_BYTES } from '../../../io/aligned-buffer.js';
import { type DirectFile, type IoChoice, openDirect } from '../../../io/direct-file.js';
import { type Attributes, applyAttributes } from '../worker/file-writer.js';

const WRITE_BYTES = 1024 * 1024;

/** A file that the restore makes up or rewrites, of any length, written without the page cache. */
export class GeneratedFile {
  readonly #location: string;
  readonly #options: { readonly io: IoChoice; readonly attributes: Attributes };
  #file: DirectFile | undefined;
  #pending: Buffer[];
  #pendingBytes: number;
  #writtenBytes = 0;

  constructor(location: string, start: Buffer, options: { readonly io: IoChoice; readonly attributes: Attributes }) {
    this.#location = location;
    this.#options = options;
    this.#pending = [start];
    this.#pendingBytes = start.length;
  }

  async append(data: Buffer): Promise<void> {
    this.#pending.push(data);
    this.#pendingBytes += data.length;
    if (this.#pendingBytes >= WRITE_BYTES)
      await this.#write(this.#pendingBytes - (this.#pendingBytes % ALIGNMENT_BYTES));
  }

  async finish(): Promise<void> {
    try {
      const file = await this.#write(this.#pendingBytes);
      await file.truncate(this.#writtenBytes);
      applyAttributes(file.fd, this.#options.attributes);
      await file.sync();
    } finally {
      await this.close();
    }
  }

  async close(): Promise<void> {
    await this.#file?.close();
  }

  async #write(bytes: number): Promise<DirectFile> {
    const data = Buffer.concat(this.#pending);
    try {
      this.#file ??= await openDirect(this.#location, { io: this.#options.io, access: 'write' });
      await this.#file.write(data.subarray(0, bytes), this.#writtenBytes);
    } catch (error) {
      throw fileError(error, `write ${this.#location}`);
    }
    this.#writtenBytes += bytes;
    this.#pending = [data.subarray(bytes)];
    this.#pendingBytes -= bytes;
    return this.#file;
  }
}
