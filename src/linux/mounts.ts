import { readProcFile } from './kernel-file.js';

export interface Mount {
  /** The directory of the file system that appears at `point`. */
  readonly root: string;
  readonly point: string;
  readonly type: string;
  readonly source: string;
  readonly options: readonly string[];
}

/** This process's mounts, oldest first. */
export function listMounts(): Mount[] {
  return readProcFile('self/mountinfo')
    .split('\n')
    .filter((line) => line !== '')
    .map((line) => {
      const fields = line.split(' ').map(unescapeField);
      const [, , , root = '', point = ''] = fields;
      const [type = '', source = '', options = ''] = fields.slice(fields.indexOf('-') + 1);
      return { root, point, type, source, options: options.split(',') };
    });
}

function unescapeField(field: string): string {
  return field.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8)));
}
