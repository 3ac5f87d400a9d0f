// What a push has stored so far, told to the push that may have to take over from it.
import * as v from 'valibot';
import { Count, parseStored } from '../../../repository/format/json.js';
import type { Lease } from '../../../repository/leases/lease.js';
import { type RecordedJob, readNote } from '../../../repository/leases/records.js';
import type { Repository } from '../../../repository/repository.js';
import { Span } from '../../../repository/spans/file-list.js';

const NOTE_CHARACTERS_MAX = 1024 * 1024;

const SavedSpan = v.object({
  path: v.string(),
  span: Count,
  bytes: Count,
  layers: Span.entries.layers,
  /** The layers owe nothing to an earlier backup. */
  isFull: v.boolean(),
});
export type SavedSpan = v.InferOutput<typeof SavedSpan>;

/** Writes the spans of the tree as they are finished. Their packs may not be stored yet; a reader must look. */
export class ProgressNotes {
  /** Whether there is anything to resume from. */
  hasSaved = false;
  readonly #lease: Lease;
  #pending = '';
  #saving: Promise<void> = Promise.resolve();

  constructor(lease: Lease) {
    this.#lease = lease;
  }

  get hasAny(): boolean {
    return this.hasSaved || this.#pending !== '';
  }

  async add(span: SavedSpan): Promise<void> {
    this.#pending += `${JSON.stringify(span)}\n`;
    if (this.#pending.length >= NOTE_CHARACTERS_MAX) await this.save();
  }

  /** Stores what was added, after any earlier call has. */
  save(signal?: AbortSignal): Promise<void> {
    const write = async (): Promise<void> => {
      const text = this.#pending;
      if (text === '') return;
      await this.#lease.note(Buffer.from(text), signal);
      this.#pending = this.#pending.slice(text.length);
      this.hasSaved = true;
    };
    this.#saving = this.#saving.then(write, write);
    return this.#saving;
  }
}

/** In the order of the walk. */
export async function* readSavedSpans(repository: Repository, { notes }: RecordedJob): AsyncGenerator<SavedSpan> {
  for (const name of notes) {
    const lines = String(await readNote(repository, name)).split('\n');
    for (const line of lines.slice(0, -1)) yield parseStored(name, SavedSpan, line);
  }
}
