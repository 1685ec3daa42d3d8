import { crc32c } from '../../core/index.js';
import type { Meta } from './meta.js';

const CRC32C = 1;

function checksumOf({ checksumRunsOn }: Meta, message: Uint8Array, attachment: Uint8Array): number {
  const crc = checksumRunsOn ? crc32c(attachment, crc32c(message)) : crc32c(message);
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) | 0;
}

/** The attachment gets a field of its own, so that brpc, which knows only the message's, still accepts the frame. */
export function addChecksums(meta: Meta, message: Uint8Array, attachment: Uint8Array, coversAttachment: boolean): void {
  meta.checksum = checksumOf(meta, message, attachment);
  if (coversAttachment) meta.attachmentChecksum = crc32c(attachment) | 0;
}

export const hasChecksum = ({ checksumType }: Meta): boolean => checksumType === CRC32C;

/** Which part fails its checksum, if one does. As in brpc, an unknown type passes. */
export function damagedPart(meta: Meta, message: Uint8Array, attachment: Uint8Array): string | undefined {
  if (!hasChecksum(meta)) return undefined;
  if (meta.checksum !== checksumOf(meta, message, attachment)) return 'message';
  const isSound = meta.attachmentChecksum === undefined || meta.attachmentChecksum === (crc32c(attachment) | 0);
  return isSound ? undefined : 'attachment';
}
