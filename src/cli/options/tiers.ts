import { usageError } from '../../common/errors.js';
import { checkTiers, DEFAULT_TIERS, type Floor, type Tier } from '../../operations/backpressure/control/policy.js';
import { parseRate } from './sizes.js';

const TIERS_EXAMPLE = 'write segments and a percentage for each tier, as in 100:80%,500:50%,1000:20%';
const DEFAULT_PERCENTS = DEFAULT_TIERS.map(({ percent }) => percent);

/** `100:80%,500:50%`, with `=` for `:` or without the `%` too. Three bare counts take the usual shares. */
export function parseTiers(text: string): Tier[] {
  const items = text
    .replace(/\s*([:=%])\s*(?=[\d.]|$|[,;])/g, (whole, mark) => (mark === '%' ? whole.trimStart() : mark))
    .split(/[\s,;]+/)
    .filter((item) => item !== '');
  const areBare = items.length === DEFAULT_PERCENTS.length && items.every((item) => /^\d+$/.test(item));
  const tiers = items.map((item, i): Tier => {
    const [, segments, number, percentSign] =
      /^(\d{1,9})[:=](\d*\.?\d+)(%)?$/.exec(areBare ? `${item}:${DEFAULT_PERCENTS[i]}` : item) ?? [];
    if (number === undefined) throw usageError(`${item} is not a tier`, TIERS_EXAMPLE);
    if (!percentSign && Number(number) <= 1)
      throw usageError(`${number} can mean a share or a percentage`, `write ${segments}:${Number(number) * 100}%`);
    return { segments: Number(segments), percent: Number(number) };
  });
  checkTiers(tiers);
  return tiers;
}

/** Taken for bytes, a bare `500` would all but stop the server's writes. */
export function parseBaseline(text: string): number {
  const number = text.trim();
  if (/^[\d.]{1,5}$/.test(number)) throw usageError('it has no unit', `write ${number}MB/s, or ${number}B/s for bytes`);
  return parseRate(text);
}

export function parseFloor(text: string): Floor {
  if (/^\d+,\d+\s*%$/.test(text.trim()))
    throw usageError('decimals are written with a point', `write ${text.trim().replace(',', '.')}`);
  const percent = /^(\d*\.?\d+)\s*%$/.exec(text.trim())?.[1];
  if (percent === undefined && /^[\d.]{1,3}$/.test(text.trim()))
    throw usageError('it has no unit', `write ${text.trim()}% or ${text.trim()}MB/s`);
  return percent === undefined ? { bytesPerSecond: parseRate(text) } : { percent: Number(percent) };
}
