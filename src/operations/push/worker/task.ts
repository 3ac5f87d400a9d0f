// What the calling thread and a push's workers say to each other. Lists by repository are in the order of the workers' storages.
import type { IoChoice, IoMode } from '../../../io/direct-file.js';
import type { Layer } from '../../../repository/spans/file-list.js';
import type { Inheritance } from '../../../repository/spans/span-base.js';
import type { PushPlan } from '../../../workers/memory-plan.js';
import type { SuspectPage } from './page-check.js';
import type { FileSpan, Range } from './read-span.js';

export interface PushSetup {
  readonly source: string;
  readonly io: IoChoice;
  readonly compressLevel: number | undefined;
  readonly packBuffers: PushPlan['packBuffers'];
  readonly readBuffers: { readonly capacity: number; readonly bufferBytes: number };
  readonly hasParent: boolean;
  /** In shared memory: a 1 for each repository that has failed. */
  readonly failed: Int32Array;
}

/** What one repository has of a span. */
export interface EarlierSpan {
  readonly inheritance: Inheritance | null;
  /** Where the span may differ from that copy. Null for anywhere. */
  readonly changed: readonly Range[] | null;
}

export interface FileItem extends FileSpan {
  /** It is read in whatever way works, and that says nothing of how the backup was read. */
  readonly isIncidental: boolean;
  readonly origins: readonly (EarlierSpan | null)[];
}

export type PushItem = FileItem | { readonly content: Uint8Array };

/** What reading a span showed. */
export interface SpanFacts {
  /** Fewer than were asked for when the file shrank. */
  readonly bytes: number;
  readonly bytesRead: number;
  readonly state: 'unchanged' | 'changed' | 'vanished';
  readonly suspects: readonly SuspectPage[];
  readonly mode: IoMode | null;
}

/** A span in one repository. */
export interface StoredCopy {
  readonly layers: readonly Layer[];
  /** What it added to the packs. */
  readonly bytesStored: number;
  /** The object whose damage kept it from inheriting anything. */
  readonly damagedIndex?: string | undefined;
}

export interface PushedSpan extends SpanFacts {
  /** Null for a repository that has failed. */
  readonly copies: readonly (StoredCopy | null)[];
}
