/** Something that a committed transaction did and that may have been a mistake, or a restore point. */
export interface ArchivedEvent {
  /** Of the commit, in ISO 8601 and by the server's clock. */
  readonly time: string;
  /** What `beforeXid` takes. Null for a restore point. */
  readonly xid: number | null;
  /** Where the commit's record begins. */
  readonly lsn: string;
  /** Its name then, or its OID if that cannot be found. Null for a restore point. */
  readonly database: string | null;
  readonly kind: 'delete' | 'update' | 'truncate' | 'drop-table' | 'drop-database' | 'restore-point';
  /** With its schema, as SQL would have named it just before; or its file's number if that cannot be found. */
  readonly table: string | null;
  /** For `delete` and `update`. A row that was updated twice counts twice. */
  readonly rows: number | null;
  /** Only a restore point has it. */
  readonly name?: string;
}
