import { encodePath } from '../common/paths.js';

const iso = (...parts: number[]): string[] => parts.map((part) => `iso-8859-${part}`);
const windows = (...pages: number[]): string[] => pages.map((page) => `windows-${page}`);

/** The labels of the decoders of PostgreSQL's server encodings, by their numbers in mb/pg_wchar.h. Some need or have none. */
export const DECODER_LABELS: readonly (string | null)[] = [
  ...[null, 'euc-jp', 'gbk', 'euc-kr', null, 'euc-jp', null, null],
  ...[...iso(1, 2, 3, 4, 9, 10, 13, 14, 15), null],
  ...[...windows(1256, 1258), 'ibm866', ...windows(874), 'koi8-r', ...windows(1251, 1252)],
  ...[...iso(5, 6, 7, 8), ...windows(1250, 1253, 1254, 1255, 1257), 'koi8-u'],
];

/** A name of a database with that encoding. `stored` is in the form of `decodePath`, and stays so without a decoder. */
export function decodeName(stored: string, encoding: number): string {
  const label = DECODER_LABELS[encoding];
  return label ? new TextDecoder(label).decode(encodePath(stored)) : stored;
}
