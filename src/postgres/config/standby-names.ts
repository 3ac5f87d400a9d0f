/** The application_name of our connections, unless the user gives another. */
export const APPLICATION_NAME = 'direct-backup';

export const UNCONFIRMED_HINT =
  'run wal-stream with --synchronous, or take it out of synchronous_standby_names and reload the server';

/** Whether a value of synchronous_standby_names lists this name. `*` is only itself. */
export function namesStandby(setting: string | undefined, name: string = APPLICATION_NAME): boolean {
  const words = setting?.toLowerCase().match(/"(?:[^"]|"")*"|[^\s,()"]+/g) ?? [];
  return words.some((word) => word.replace(/^"|"$/g, '').replaceAll('""', '"') === name.toLowerCase());
}
