import * as v from 'valibot';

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

/** A stretch of a pack that holds one or more whole frames. */
export const Extent = v.strictTuple([PackId, Uint32, Uint32]);
export type Extent = [pack: string, offset: number, bytes: number];
