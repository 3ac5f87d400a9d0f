export const MIB = 2 ** 20;
export const GIB = 2 ** 30;
/** Drives and networks are rated in these. */
export const GB = 1e9;
