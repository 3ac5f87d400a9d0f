// One line of JSON that ends in its own checksum: what must be read before any key is known.
import * as v from 'valibot';
import { hash128 } from '../../codec/hash.js';
import { messageOf } from '../../common/errors.js';
import { DamageError } from './damage.js';

const CHECKSUMMED = /^(.*),"checksum":"([0-9a-f]{32})"\}\n$/s;

export function withChecksum(fields: object): Buffer {
  const start = JSON.stringify(fields).slice(0, -1);
  return Buffer.from(`${start},"checksum":"${checksum(start)}"}\n`);
}

/** The text of the object `name`, once its checksum has held. */
export function checkedText(name: string, stored: Buffer, hint?: string): string {
  const text = stored.toString();
  const [, start, claimed] = CHECKSUMMED.exec(text) ?? [];
  if (start === undefined || checksum(start) !== claimed)
    throw new DamageError(name, 'it fails its checksum', undefined, hint);
  return text;
}

function checksum(text: string): string {
  return hash128(Buffer.from(text)).toString('hex');
}

// Shapes that several stored documents share.
export const Count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
export const Uint32 = v.pipe(Count, v.maxValue(2 ** 32 - 1));
export const Time = v.pipe(
  v.string(),
  v.isoTimestamp(),
  v.check((text) => !Number.isNaN(Date.parse(text))),
);
export const Decimal = v.pipe(v.string(), v.regex(/^-?\d{1,30}$/));
export const Lsn = v.pipe(v.string(), v.regex(/^[0-9A-F]{1,8}\/[0-9A-F]{1,8}$/));
export const PackId = v.pipe(v.string(), v.regex(/^[0-9a-f]{32}$/));

/** A range of a pack that holds one or more whole frames. */
export const Extent = v.strictTuple([PackId, Uint32, Uint32]);
export type Extent = [pack: string, offset: number, bytes: number];

/** Parses JSON that came from `object` and checks its shape. */
export function parseStored<Schema extends v.GenericSchema>(
  object: string,
  schema: Schema,
  json: string,
): v.InferOutput<Schema> {
  let value: unknown;
  try {
    value = JSON.parse(json);
  } catch (error) {
    throw new DamageError(object, messageOf(error), error);
  }
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  throw new DamageError(object, `${v.getDotPath(result.issues[0]) ?? 'its content'} is not valid`);
}
