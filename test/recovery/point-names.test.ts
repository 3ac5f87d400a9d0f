import { expect, test } from 'vitest';
import { decodePath } from '../../src/common/paths.js';
import { isSpelledAs } from '../../src/recovery/stops/point-names.js';
import { valueIn } from '../operations/push/scenario.js';
import { startCluster } from '../support/cluster.js';

const WORDS = {
  ...{ LATIN1: 'café', LATIN2: 'Łódź', LATIN5: 'İğne', LATIN9: 'œuvre', LATIN10: 'înțeles', WIN1252: 'coût €' },
  ...{ KOI8R: 'точка', WIN1251: 'точка', WIN866: 'точка', ISO_8859_7: 'σημείο', WIN874: 'จุด', WIN1255: 'נקודה' },
  ...{ EUC_JP: '東京', EUC_JIS_2004: '東京', EUC_CN: '北京', EUC_KR: '서울', EUC_TW: '臺北' },
};

test("a restore point's name is recognised as the server spells it in each encoding, and no other name is", async () => {
  const cluster = await startCluster({ initdbArgs: ['--encoding=UTF8'] });
  const spelled = Object.entries(WORDS).map(([encoding, word]) => [`convert_to('${word}', '${encoding}')`, word]);
  for (const encoding of ['LATIN1', 'EUC_JP'])
    spelled.push([
      `convert(convert_to('${WORDS[encoding]}', '${encoding}'), '${encoding}', 'MULE_INTERNAL')`,
      WORDS[encoding],
    ]);
  for (const [expression, word] of spelled) {
    const stored = decodePath(await valueIn(cluster, expression));
    expect([isSpelledAs(stored, word), isSpelledAs(stored, word.slice(1))], expression).toEqual([true, false]);
  }
});
