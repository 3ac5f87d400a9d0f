import { hash128 } from '../../../codec/hash.js';

const STAMP_BYTES = 4;

/** One file that `setup` generates. */
export interface SetupFile {
  /** Its path inside the output directory. */
  readonly name: string;
  /** Where it is installed. Null for one that is merged into another by hand. */
  readonly path: string | null;
  readonly content: string;
}

/** The first line has a checksum of the rest, which tells a file that is ours to replace from one that was edited. */
export function setupFile(name: string, path: string | null, lines: readonly string[]): SetupFile {
  return { name, path, content: stamped(`${lines.join('\n')}\n`) };
}

export function isAsWritten(content: string): boolean {
  return content === stamped(content.slice(content.indexOf('\n') + 1));
}

/** The same for every file that was written with the same content, whatever was done to its other lines since. */
export function stampOf(content: string): string {
  return content.slice(0, content.indexOf('\n'));
}

function stamped(body: string): string {
  return `# Written by direct-backup setup (${hash128(Buffer.from(body)).toString('hex', 0, STAMP_BYTES)})\n${body}`;
}
