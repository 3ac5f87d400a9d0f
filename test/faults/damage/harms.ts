import { Envelope, OBJECT_HEADER_BYTES } from '../../../src/repository/format/envelope.js';
import type { Dice } from '../../support/dice.js';

const FRAME_HEADER_BYTES = 12;

/** The names of each kind of object. */
export const KINDS = {
  marker: /^direct-backup\.json$/,
  'key slot': /^keys\//,
  manifest: /^backups\//,
  'meta pack': /^meta\//,
  'data pack': /^data\//,
  'WAL segment': /^wal\/.*\/[0-9A-F]{24}$/,
  'history file': /\.history$/,
  '.backup file': /\.backup$/,
  '.partial file': /\.partial$/,
  'job record': /^jobs\//,
  'drill record': /^drills\//,
  mark: /^(committed|damaged|pinned|trimmed)\//,
};

/** Each changes the object `name` among `objects`, and returns the names of all that it changed. */
export const HARMS = {
  'flipped bit'(objects, name, dice: Dice) {
    const { data } = objects.get(name);
    data[positionIn(data, dice)] ^= 1 << dice.between(0, 7);
    return [name];
  },
  truncation(objects, name, dice: Dice) {
    const object = objects.get(name);
    object.data = object.data.subarray(0, positionIn(object.data, dice));
    return [name];
  },
  deletion(objects, name) {
    objects.delete(name);
    return [name];
  },
  /** With one of its own kind, where there is one. */
  swap(objects, name, dice: Dice) {
    const object = objects.get(name);
    const others = [...objects.keys()].filter((other) => !objects.get(other).data.equals(object.data)).sort();
    const kind = Object.values(KINDS).find((pattern) => pattern.test(name));
    const twins = others.filter((other) => kind.test(other));
    const other = dice.pick(twins.length > 0 ? twins : others.filter((one) => one.startsWith('drills/')));
    objects.set(name, objects.get(other)).set(other, object);
    return [name, other];
  },
};

/** Payloads are nearly all of an object, so the structure is aimed at more often than chance would have it. */
function positionIn(data: Buffer, dice: Dice): number {
  if (data.toString('latin1', 0, 4) !== 'DBAK')
    return dice.pick([0, data.length - 1, dice.between(0, data.length - 1)]);
  const frames = [];
  for (let at = OBJECT_HEADER_BYTES; at < data.length; at = frames.at(-1).end)
    frames.push({ start: at, end: at + Envelope.claimedBytes(data.subarray(at)) });
  const { start, end } = dice.pick([frames[0], frames.at(-1), dice.pick(frames)]);
  return dice.pick([
    dice.between(0, OBJECT_HEADER_BYTES - 1),
    start,
    start + dice.between(1, FRAME_HEADER_BYTES - 1),
    dice.between(start, end - 1),
    end - dice.between(1, 16),
  ]);
}
