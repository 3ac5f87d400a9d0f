// The catalogs that are needed to read pg_class have their file numbers in a file instead: utils/cache/relmapper.c.

export const RELATION_MAP_NAME = 'pg_filenode.map';
const RELATION_MAP = { countAt: 4, pairsAt: 8, pairBytes: 8 };

/** Each catalog's file number, by its OID. Throws if the map is malformed. */
export function parseRelationMap(map: Buffer): Map<number, number> {
  const files = new Map<number, number>();
  for (let pair = 0; pair < map.readUInt32LE(RELATION_MAP.countAt); pair++) {
    const at = RELATION_MAP.pairsAt + pair * RELATION_MAP.pairBytes;
    files.set(map.readUInt32LE(at), map.readUInt32LE(at + 4));
  }
  return files;
}
